"""Quantisation-aware model whose activations are fake-quantised to uint8 with a non-zero zero point."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)

    def forward(self, x):
        return self.conv(torch.fake_quantize_per_tensor_affine(x, 1 / 128, 120, 0, 255))


INPUTS = {"x": {"shape": ["batch", 3, 6, 6], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
