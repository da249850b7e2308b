"""Reflect padding by an amount computed from the dynamic size, behind a Python test."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(2, 4, 8, stride=8), nn.ConvTranspose2d(4, 2, 8, stride=8)

    def forward(self, x):
        h, w = x.shape[2:]
        if h % 8 or w % 8:
            x = F.pad(x, (0, -w % 8, 0, -h % 8), mode="reflect")
        return self.up(self.down(x))[..., :h, :w]


INPUTS = {"x": {"shape": [1, 2, "h", "w"], "dtype": "float32"}}
DIMS = {"h": (12, 16, 23), "w": (10, 24, 27)}
