"""Adaptive average pooling to a fixed grid from a dynamic height and width."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.pool = nn.AdaptiveAvgPool2d((3, 5))

    def forward(self, x):
        return self.pool(self.conv(x))


INPUTS = {"x": {"shape": [1, 3, "h", "w"], "dtype": "float32"}}
DIMS = {"h": (12, 16, 23), "w": (10, 20, 27)}
