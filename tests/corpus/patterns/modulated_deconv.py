"""Style-modulated transposed convolution whose weights are computed at run time."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 3, 3, 3))

    def forward(self, x, style):
        weight = self.weight * (1 + style).view(4, 1, 1, 1)
        weight = weight * weight.square().sum((0, 2, 3), keepdim=True).rsqrt()
        return F.conv_transpose2d(x, weight, stride=2)


INPUTS = {
    "x": {"shape": [1, 4, 6, 6], "dtype": "float32"},
    "style": {"shape": [1, 4], "dtype": "float32"},
}
