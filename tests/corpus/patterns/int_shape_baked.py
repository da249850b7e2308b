"""int() on a dynamic size freezes the resize target at the traced value."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 3, 3, stride=2)

    def forward(self, x):
        h, w = int(x.shape[2]), int(x.shape[3])
        return F.interpolate(self.conv(x), (h, w), mode="bilinear")


INPUTS = {"x": {"shape": [1, 2, "h", "w"], "dtype": "float32"}}
DIMS = {"h": (12, 16, 23), "w": (10, 20, 27)}
