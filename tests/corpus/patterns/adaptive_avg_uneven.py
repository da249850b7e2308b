"""Pyramid pooling whose bin counts do not divide the fixed feature size."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return torch.cat([F.adaptive_avg_pool2d(x, n).flatten(2) for n in (1, 2, 3, 6)], 2)


INPUTS = {"x": {"shape": ["batch", 4, 13, 17], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
