"""Voxel indices of points that are stored to the centimetre. PyTorch's `//` is not floor(x / y)."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, points):
        return (points // 0.1).long()


INPUTS = {"points": {"shape": ["n", 3], "dtype": "float32", "range": [0, 10]}}
DIMS = {"n": (1, 16, 64)}


def WITNESS():
    return torch.tensor([[1.0, 2.5, 7.0], [0.33, 4.0, 9.5]])
