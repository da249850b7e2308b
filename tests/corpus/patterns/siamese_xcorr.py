"""Tracker head: depthwise correlation whose kernel is an input and whose groups follow the batch."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(self, search, template):
        n, c = template.shape[:2]
        y = F.conv2d(search.reshape(1, n * c, 9, 9), template.reshape(n * c, 1, 3, 3), groups=n * c)
        return y.view(n, c, 7, 7)


INPUTS = {
    "search": {"shape": ["batch", 4, 9, 9], "dtype": "float32"},
    "template": {"shape": ["batch", 4, 3, 3], "dtype": "float32"},
}
DIMS = {"batch": (1, 2, 4)}
