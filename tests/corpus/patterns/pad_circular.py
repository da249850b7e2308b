"""Convolution with circular padding on dynamic height and width."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 3, 3, padding=1, padding_mode="circular")

    def forward(self, x):
        return self.conv(x)


INPUTS = {"x": {"shape": [1, 2, "h", "w"], "dtype": "float32"}}
DIMS = {"h": (12, 16, 23), "w": (10, 20, 27)}
