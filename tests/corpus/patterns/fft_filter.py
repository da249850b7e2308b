"""Fourier unit: rfft2, a 1x1 convolution over real and imaginary parts, irfft2."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Conv2d(4, 4, 1)

    def forward(self, x):
        z = torch.fft.rfft2(x, norm="ortho")
        real, imag = self.mix(torch.cat([z.real, z.imag], 1)).chunk(2, 1)
        return torch.fft.irfft2(torch.complex(real, imag), s=x.shape[2:], norm="ortho")


INPUTS = {"x": {"shape": ["batch", 2, 8, 12], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
