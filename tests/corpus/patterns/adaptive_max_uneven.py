"""Adaptive max pooling to a grid that does not divide the input."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return F.adaptive_max_pool2d(x, (3, 4))


INPUTS = {"x": {"shape": ["batch", 4, 11, 14], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
