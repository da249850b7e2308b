"""Reductions that are given no axis."""

from torch import nn

INPUTS = {"x": {"shape": ["batch", 6]}}
DIMS = {"batch": (1, 2, 4)}


class Model(nn.Module):
    def forward(self, x):
        low = x.amin()
        return (x - low) / (x.amax() - low) if x.mean() > 0 else x
