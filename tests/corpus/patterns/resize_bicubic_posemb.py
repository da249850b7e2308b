"""A learned position table is resized bicubically to a dynamic token grid."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(1, 4, 7, 7))

    def forward(self, x):
        return x + F.interpolate(self.table, x.shape[2:], mode="bicubic", align_corners=False)


INPUTS = {"x": {"shape": [1, 4, "h", "w"], "dtype": "float32"}}
DIMS = {"h": (12, 16, 23), "w": (10, 20, 27)}
