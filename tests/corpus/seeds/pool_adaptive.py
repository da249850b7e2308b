"""Pyramid pooling to sizes that do not divide a dynamic feature map."""

import torch
import torch.nn.functional as F
from torch import nn

INPUTS = {"x": {"shape": [1, 4, "height", "width"]}}
DIMS = {"height": (13, 32, 65), "width": (13, 40, 97)}


class Model(nn.Module):
    def forward(self, x):
        levels = [F.adaptive_avg_pool2d(x, n) for n in (1, 2, 3, 6)]
        return torch.cat([F.interpolate(p, x.shape[2:], mode="bilinear") for p in levels], dim=1)
