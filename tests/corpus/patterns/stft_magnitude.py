"""Power spectrogram front end on audio of dynamic length."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(32))

    def forward(self, audio):
        return torch.stft(audio, 32, 8, window=self.window, return_complex=True).abs() ** 2


INPUTS = {"audio": {"shape": [2, "samples"], "dtype": "float32"}}
DIMS = {"samples": (64, 128, 203)}
