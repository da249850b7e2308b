"""A depth map is normalised by its per-image median."""

from torch import nn


class Model(nn.Module):
    def forward(self, depth):
        return depth - depth.flatten(1).median(1).values[:, None, None]


INPUTS = {"depth": {"shape": ["batch", 5, 7], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
