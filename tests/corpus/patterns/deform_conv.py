"""Modulated deformable convolution from torchvision."""

from torch import nn
from torchvision import ops


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.side, self.conv = nn.Conv2d(4, 27, 3, padding=1), ops.DeformConv2d(4, 3, 3, padding=1)

    def forward(self, x):
        side = self.side(x)
        return self.conv(x, side[:, :18], side[:, 18:].sigmoid())


INPUTS = {"x": {"shape": ["batch", 4, 8, 8], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
