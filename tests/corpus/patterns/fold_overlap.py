"""Overlapping patches are weighted and summed back into an image with fold."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        patches = F.unfold(x, 3, padding=1, stride=2)
        return F.fold(patches.softmax(1), (8, 8), 3, padding=1, stride=2)


INPUTS = {"x": {"shape": ["batch", 2, 8, 8], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
