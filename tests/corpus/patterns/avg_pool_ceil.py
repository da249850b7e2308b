"""Padded average pool with ceil_mode, where the last window hangs over the edge."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.AvgPool2d(3, 2, 1, ceil_mode=True)

    def forward(self, x):
        return self.pool(x)


INPUTS = {"x": {"shape": ["batch", 2, 6, 8], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
