"""An iSTFTNet-style vocoder (weight_norm convolutions, torch.istft head), dynamic batch and frame count."""

import torch
from torch import nn
from torch.nn.functional import leaky_relu

INPUTS = {"mel": {"shape": ["batch", 16, "frames"]}}
DIMS = {"batch": (1, 2, 3), "frames": (4, 12, 41)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        norm = nn.utils.weight_norm
        self.pre, self.up = norm(nn.Conv1d(16, 32, 7, padding=3)), norm(nn.ConvTranspose1d(32, 16, 8, 4, 2))
        self.res, self.post = norm(nn.Conv1d(16, 16, 3, padding=3, dilation=3)), norm(nn.Conv1d(16, 18, 7, padding=3))
        self.pad = nn.ReflectionPad1d((1, 0))
        self.register_buffer("window", torch.hann_window(16))

    def forward(self, mel):
        x = self.up(leaky_relu(self.pre(mel), 0.1))
        x = self.post(self.pad(x + self.res(leaky_relu(x, 0.1))))
        spectrum = x[:, :9].exp() * torch.exp(1j * x[:, 9:].sin())
        return torch.istft(spectrum, 16, 4, window=self.window)
