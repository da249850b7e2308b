"""Spatial transformer: a predicted 2x3 matrix goes through affine_grid and grid_sample."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.locate = nn.Linear(2, 6)

    def forward(self, x):
        theta = self.locate(x.mean((2, 3))).view(-1, 2, 3)
        return F.grid_sample(x, F.affine_grid(theta, x.size(), align_corners=False), align_corners=False)


INPUTS = {"x": {"shape": ["batch", 2, 8, 10], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
