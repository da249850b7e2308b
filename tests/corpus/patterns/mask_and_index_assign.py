"""Assignment indexed by a boolean mask on one axis and an integer on another."""

from torch import nn


class Model(nn.Module):
    def forward(self, x):
        out = x.new_ones(x.shape[0], 3)
        low = x < 0
        out[low, 1] = x[low].exp()
        return out


INPUTS = {"x": {"shape": ["rows"], "dtype": "float32"}}
DIMS = {"rows": (3, 8, 12)}
