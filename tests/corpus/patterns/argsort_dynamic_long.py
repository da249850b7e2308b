"""Points are reordered by a full argsort whose dynamic length passes 3840."""

from torch import nn


class Model(nn.Module):
    def forward(self, key):
        return key[key.argsort()].cumsum(0)


INPUTS = {"key": {"shape": ["points"], "dtype": "float32"}}
DIMS = {"points": (16, 1000, 5000)}
