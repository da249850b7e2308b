"""Rows picked by a boolean mask are transformed and written back in place."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.expert = nn.Linear(4, 4)

    def forward(self, x):
        keep = x[:, 0] > 0
        y = x.clone()
        y[keep] = self.expert(x[keep])
        return y


INPUTS = {"x": {"shape": ["tokens", 4], "dtype": "float32"}}
DIMS = {"tokens": (4, 12, 20)}
