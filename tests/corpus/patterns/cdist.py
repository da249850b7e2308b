"""Pairwise Euclidean distances between a dynamic point set and a codebook."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes = nn.Parameter(torch.randn(1, 8, 4))

    def forward(self, x):
        return torch.cdist(x, self.codes)


INPUTS = {"x": {"shape": [1, "points", 4], "dtype": "float32"}}
DIMS = {"points": (3, 10, 40)}
