"""A uint8 HWC image is cropped and permuted before the cast, and a uint8 image comes out."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, image):
        x = image[:, 1:9, 1:9].permute(0, 3, 1, 2).float()
        return (255 - x).to(torch.uint8).permute(0, 2, 3, 1)


INPUTS = {"image": {"shape": ["batch", 10, 10, 3], "dtype": "uint8", "range": [0, 255]}}
DIMS = {"batch": (1, 2, 4)}
