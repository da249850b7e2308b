"""Convex upsampling: im2col of a map with dynamic height and width."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.mask = nn.Conv2d(2, 9, 1)

    def forward(self, x):
        n, c, h, w = x.shape
        weights = self.mask(x).softmax(1)[:, None]
        return (F.unfold(x, 3, padding=1).view(n, c, 9, h, w) * weights).sum(2)


INPUTS = {"x": {"shape": [1, 2, "h", "w"], "dtype": "float32"}}
DIMS = {"h": (12, 16, 23), "w": (10, 20, 27)}
