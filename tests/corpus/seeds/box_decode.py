"""A detector head that decodes boxes in place, one slice of the last axis at a time."""

import torch
from torch import nn

INPUTS = {"features": {"shape": ["batch", 8, "height", "width"]}}
DIMS = {"batch": (1, 2, 4), "height": (4, 13, 26), "width": (4, 15, 26)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(8, 7, 1)

    def forward(self, features):
        y = self.head(features).permute(0, 2, 3, 1).sigmoid()
        y[..., 0] += torch.arange(y.shape[2])
        y[..., 1] += torch.arange(y.shape[1])[:, None]
        y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * 16
        corners = y.new_zeros(y.shape)
        corners[..., :2] = y[..., :2] - y[..., 2:4] / 2
        corners[..., 2:4] = y[..., :2] + y[..., 2:4] / 2
        corners[..., 4:] = y[..., 4:]
        return corners.flatten(1, 2)
