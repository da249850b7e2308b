"""Pixels are unprojected with the inverse of a 3x3 camera matrix given as an input."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, camera, pixels):
        return torch.linalg.inv(camera + 2 * torch.eye(3)) @ pixels


INPUTS = {
    "camera": {"shape": ["batch", 3, 3], "dtype": "float32", "range": [-0.5, 0.5]},
    "pixels": {"shape": ["batch", 3, 6], "dtype": "float32"},
}
DIMS = {"batch": (1, 2, 4)}
