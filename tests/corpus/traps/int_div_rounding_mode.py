"""The hour of the day from a Unix time. The exporter divides in float32; `seconds // 3600` is exact."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.hour, self.second = nn.Embedding(24, 4), nn.Embedding(60, 4)

    def forward(self, seconds):
        return self.hour(torch.div(seconds, 3600, rounding_mode="floor") % 24) + self.second(seconds % 60)


INPUTS = {"seconds": {"shape": ["batch"], "dtype": "int64", "range": [0, 2_000_000_000]}}
DIMS = {"batch": (1, 2, 4)}


def WITNESS():
    return torch.tensor([1_700_002_799, 1_700_002_790])
