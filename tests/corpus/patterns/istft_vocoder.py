"""Vocoder head: magnitude and phase become a waveform through istft."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv1d(4, 18, 1)
        self.register_buffer("window", torch.hann_window(16))

    def forward(self, x):
        magnitude, phase = self.head(x).chunk(2, 1)
        return torch.istft(magnitude.exp() * torch.exp(1j * phase), 16, 4, window=self.window)


INPUTS = {"x": {"shape": [1, 4, "frames"], "dtype": "float32"}}
DIMS = {"frames": (6, 10, 15)}
