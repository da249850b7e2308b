"""A position table is resized by a Python float scale factor computed from the dynamic size."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(1, 4, 7, 7))

    def forward(self, x):
        scale = [float(n + 0.1) / 7 for n in x.shape[2:]]
        return x + F.interpolate(self.table, scale_factor=scale, mode="bicubic")


INPUTS = {"x": {"shape": [1, 4, "h", "w"], "dtype": "float32"}}
DIMS = {"h": (4, 8, 13), "w": (5, 10, 12)}
