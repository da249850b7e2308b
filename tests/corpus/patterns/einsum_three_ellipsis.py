"""Biaffine scoring as one einsum with an ellipsis and three operands."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 4, 4))

    def forward(self, x):
        return torch.einsum("...xi,oij,...yj->...oxy", x, self.weight, x.tanh())


INPUTS = {"x": {"shape": ["batch", 5, 4], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
