"""Antialiased bilinear downscale as in-graph preprocessing."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return F.interpolate(x, (8, 11), mode="bilinear", antialias=True)


INPUTS = {"x": {"shape": ["batch", 3, 20, 30], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
