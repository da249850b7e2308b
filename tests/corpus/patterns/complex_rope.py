"""Rotary embedding by complex multiplication with a complex table kept on the module."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        angle = torch.outer(torch.arange(16.0), 0.5 ** torch.arange(4.0))
        self.turn = torch.polar(torch.ones_like(angle), angle)

    def forward(self, x):
        pairs = torch.view_as_complex(x.unflatten(3, (4, 2)))
        return torch.view_as_real(pairs * self.turn[: x.shape[1], None]).flatten(3)


INPUTS = {"x": {"shape": [1, "tokens", 2, 8], "dtype": "float32"}}
DIMS = {"tokens": (2, 6, 16)}
