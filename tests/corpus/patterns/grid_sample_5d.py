"""Trilinear warp of a volume by a five-dimensional sampling grid."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(self, volume, grid):
        return F.grid_sample(volume, grid, align_corners=False)


INPUTS = {
    "volume": {"shape": ["batch", 2, 4, 5, 6], "dtype": "float32"},
    "grid": {"shape": ["batch", 3, 4, 5, 3], "dtype": "float32", "range": [-1.2, 1.2]},
}
DIMS = {"batch": (1, 2, 4)}
