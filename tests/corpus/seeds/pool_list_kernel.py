"""A YOLOv4-tiny block: max pooling whose kernel and stride are given as lists."""

import torch
from torch import nn

INPUTS = {"image": {"shape": ["batch", 3, 416, 416], "range": [0, 1]}}
DIMS = {"batch": (1, 2, 16)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.LeakyReLU(0.1))
        self.half_conv = nn.Conv2d(8, 16, 3, padding=1)
        self.pool = nn.MaxPool2d([2, 2], [2, 2])

    def forward(self, image):
        route = self.stem(image)
        feature = self.half_conv(torch.split(route, 8, dim=1)[1])
        return self.pool(torch.cat([route, feature], dim=1)), feature
