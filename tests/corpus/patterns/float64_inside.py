"""A double-precision calibration matrix promotes part of the graph to float64."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("camera", torch.randn(3, 3, dtype=torch.float64))

    def forward(self, points):
        return (points.double() @ self.camera).sin().float()


INPUTS = {"points": {"shape": ["batch", 5, 3], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
