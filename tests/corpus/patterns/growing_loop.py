"""A scripted decoding loop appends one step to its history on every pass."""

import torch
from torch import nn


@torch.jit.script
def decode(x, weight):
    history = x[:, :1]
    for _ in range(x.shape[1]):
        history = torch.cat([history, (history.mean(1, keepdim=True) @ weight).tanh()], 1)
    return history


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4))

    def forward(self, x):
        return decode(x, self.weight)


INPUTS = {"x": {"shape": [1, "steps", 4], "dtype": "float32"}}
DIMS = {"steps": (2, 4, 6)}
