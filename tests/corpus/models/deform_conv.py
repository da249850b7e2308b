"""A modulated deformable convolution (DCNv2) block from torchvision.ops, dynamic batch, height and width."""

from torch import nn
from torchvision.ops import DeformConv2d

INPUTS = {"x": {"shape": ["batch", 8, "height", "width"]}}
DIMS = {"batch": (1, 2, 3), "height": (8, 16, 25), "width": (8, 20, 31)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.guide, self.conv = nn.Conv2d(8, 27, 3, padding=1), DeformConv2d(8, 8, 3, padding=1)

    def forward(self, x):
        offset, mask = self.guide(x).split([18, 9], 1)
        return self.conv(x, 3 * offset, mask.sigmoid()).relu() + x
