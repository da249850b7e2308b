"""Gaps between events, from Unix times in milliseconds. The model computes in float64 for that very reason."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(1, 4)

    def forward(self, milliseconds):
        seconds = milliseconds.double() / 1000
        return self.embed((seconds[:, 1:] - seconds[:, :-1]).float()[..., None])


REFUSED_AT = "seconds"
INPUTS = {"milliseconds": {"shape": ["batch", 6], "dtype": "int64", "range": [0, 2_000_000_000_000]}}
DIMS = {"batch": (1, 2, 4)}


def WITNESS():
    return 1_700_000_000_000 + torch.tensor([[0, 1500, 4000, 9000, 20000, 31000]])
