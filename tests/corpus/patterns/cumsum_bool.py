"""Sine position encoding counts unmasked pixels with cumsum on a boolean mask."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, mask):
        valid = ~mask
        return (valid.cumsum(1) + valid.cumsum(2, dtype=torch.float32)).sin()


INPUTS = {"mask": {"shape": ["batch", 5, 6], "dtype": "bool"}}
DIMS = {"batch": (1, 2, 4)}
