"""Subtraction and division by plain tensor attributes that need freezing and broadcasting."""

import torch
from torch import nn

INPUTS = {"image": {"shape": ["batch", 3, 32, 32], "dtype": "uint8", "range": [0, 255]}}
DIMS = {"batch": (1, 2, 4)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.tensor([123.675, 116.28, 103.53], dtype=torch.float64).view(3, 1, 1)
        self.std = torch.tensor([58, 57, 57]).view(3, 1, 1)
        self.conv = nn.Conv2d(3, 4, 3)

    def forward(self, image):
        return self.conv(((image - self.mean) / self.std).float())
