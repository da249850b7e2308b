"""A percentile with no interpolation. Its rank is rounded in float32, so some declared lengths take the next value."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.quantile(0.7, 0, interpolation="lower")


INPUTS = {"x": {"shape": ["n", 2], "dtype": "float32"}}
DIMS = {"n": (32, 64, 300)}


def WITNESS():
    return torch.linspace(-1, 1, 82).reshape(41, 2)
