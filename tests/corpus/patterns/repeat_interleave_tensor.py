"""Length regulator: each token is repeated by its own duration."""

from torch import nn


class Model(nn.Module):
    def forward(self, x, duration):
        return x.repeat_interleave(duration, dim=0)


INPUTS = {
    "x": {"shape": ["tokens", 4], "dtype": "float32"},
    "duration": {"shape": ["tokens"], "dtype": "int64", "range": [1, 3]},
}
DIMS = {"tokens": (2, 5, 9)}
