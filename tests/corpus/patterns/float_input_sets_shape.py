"""A float input holds the ratio by which the image is resized."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(self, x, ratio):
        small = F.interpolate(x, scale_factor=ratio.item(), mode="bilinear")
        return F.interpolate(small, (12, 16), mode="bilinear")


INPUTS = {
    "x": {"shape": [1, 2, 12, 16], "dtype": "float32"},
    "ratio": {"shape": [1], "dtype": "float32", "range": [0.3, 0.9]},
}
