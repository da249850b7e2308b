"""A PSPNet/UperNet pyramid pooling head (adaptive pooling to 1, 2, 3, 6), dynamic batch, height and width."""

import torch
from torch import nn
from torch.nn.functional import interpolate

INPUTS = {"image": {"shape": ["batch", 3, "height", "width"]}}
DIMS = {"batch": (1, 2, 3), "height": (32, 48, 100), "width": (40, 72, 116)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU())
        self.bins = nn.ModuleList(nn.Sequential(nn.AdaptiveAvgPool2d(n), nn.Conv2d(16, 4, 1)) for n in (1, 2, 3, 6))
        self.head = nn.Conv2d(32, 4, 3, padding=1)

    def forward(self, image):
        x = self.stem(image)
        pooled = [interpolate(b(x), x.shape[2:], mode="bilinear") for b in self.bins]
        return interpolate(self.head(torch.cat([x, *pooled], 1)), image.shape[2:], mode="bilinear")
