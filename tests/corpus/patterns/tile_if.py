"""Tensor.tile on a table built from dynamic height and width."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        grid = torch.stack(torch.meshgrid(torch.arange(x.shape[2]), torch.arange(x.shape[3]), indexing="ij"), -1)
        angle = (grid.flatten(0, 1) * 0.3).tile(2)
        return x.flatten(2).transpose(1, 2) * angle.cos()


INPUTS = {"x": {"shape": [1, 4, "h", "w"], "dtype": "float32"}}
DIMS = {"h": (2, 4, 7), "w": (3, 5, 6)}
