"""Sampling grids kept in a dict whose key is the size."""

import torch
from torch import nn
from torch.nn import functional as F

GRIDS = {}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.flow = nn.Conv2d(3, 2, 3, padding=1)

    def forward(self, x):
        n, _, h, w = x.shape
        key = (str(x.device), str(x.size()))
        if key not in GRIDS:
            ys, xs = torch.meshgrid(torch.linspace(-1, 1, h), torch.linspace(-1, 1, w), indexing="ij")
            GRIDS[key] = torch.stack([xs, ys], -1).expand(n, -1, -1, -1)
        return F.grid_sample(
            x, GRIDS[key] + 0.1 * self.flow(x).permute(0, 2, 3, 1), padding_mode="border", align_corners=True
        )


INPUTS = {"x": {"shape": ["batch", 3, "height", "width"], "dtype": "float32"}}
DIMS = {"batch": (1, 1, 2), "height": (16, 24, 48), "width": (16, 32, 48)}
