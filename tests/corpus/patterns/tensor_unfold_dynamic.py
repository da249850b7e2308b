"""Tensor.unfold cuts a signal of dynamic length into overlapping frames."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(16, 4)

    def forward(self, x):
        return self.proj(x.unfold(1, 16, 4))


INPUTS = {"x": {"shape": [2, "samples"], "dtype": "float32"}}
DIMS = {"samples": (32, 64, 101)}
