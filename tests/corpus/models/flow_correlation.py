"""Optical flow's correlation in plain PyTorch: one product for each of 25 shifts along two axes."""

import torch
import torch.nn.functional as F
from torch import nn

INPUTS = {name: {"shape": [1, 16, "height", "width"]} for name in ("first", "second")}
DIMS = {"height": (8, 24, 48), "width": (8, 32, 64)}


class Model(nn.Module):
    reach = 2

    def forward(self, first, second):
        height, width = first.shape[2:]
        padded, offsets = F.pad(second, [self.reach] * 4), range(2 * self.reach + 1)
        shifted = (padded[:, :, top : top + height, left : left + width] for top in offsets for left in offsets)
        return F.leaky_relu(torch.cat([(first * other).mean(1, keepdim=True) for other in shifted], 1), 0.1)
