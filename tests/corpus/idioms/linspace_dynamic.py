"""Coordinate channels from torch.linspace over a dynamic height and width."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(5, 4, 3, padding=1)

    def forward(self, x):
        n, _, h, w = x.shape
        grid = torch.stack(torch.meshgrid(torch.linspace(-1, 1, h), torch.linspace(-1, 1, w), indexing="ij"))
        return self.conv(torch.cat([x, grid.expand(n, -1, -1, -1)], 1))


INPUTS = {"x": {"shape": [1, 3, "height", "width"], "dtype": "float32"}}
DIMS = {"height": (16, 24, 48), "width": (16, 32, 48)}
