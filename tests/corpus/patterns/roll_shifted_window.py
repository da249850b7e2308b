"""Shifted-window roll with padding to a window multiple on dynamic height and width."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        h, w = x.shape[1:3]
        y = F.pad(x, (0, 0, 0, (4 - w % 4) % 4, 0, (4 - h % 4) % 4)).roll((-2, -2), (1, 2))
        windows = y.view(1, y.shape[1] // 4, 4, y.shape[2] // 4, 4, 3)
        y = (windows - windows.mean((2, 4), keepdim=True)).view(y.shape)
        return y.roll((2, 2), (1, 2))[:, :h, :w]


INPUTS = {"x": {"shape": [1, "h", "w", 3], "dtype": "float32"}}
DIMS = {"h": (12, 16, 23), "w": (10, 20, 27)}
