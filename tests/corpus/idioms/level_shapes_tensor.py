"""Deformable attention: level sizes go into a tensor, which then drives split and view."""

import torch
from torch import nn
from torch.nn import functional as F


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([nn.Conv2d(3, 8, 4, 4), nn.Conv2d(3, 8, 8, 8)])
        self.points = nn.Parameter(torch.rand(1, 5, 4, 2) * 2 - 1)

    def forward(self, x):
        levels = [down(x) for down in self.down]
        shapes = torch.as_tensor([level.shape[-2:] for level in levels], dtype=torch.long)
        tokens = torch.cat([level.flatten(2) for level in levels], 2)
        assert shapes.prod(1).sum() == tokens.shape[2]
        parts, total = tokens.split([h * w for h, w in shapes], 2), 0
        for part, (h, w) in zip(parts, shapes, strict=True):
            total = total + F.grid_sample(part.reshape(1, 8, h, w), self.points, align_corners=False)
        return total.mean(-1)


INPUTS = {"x": {"shape": [1, 3, "height", "width"], "dtype": "float32"}}
DIMS = {"height": (32, 64, 128, 8), "width": (32, 64, 128, 8)}
