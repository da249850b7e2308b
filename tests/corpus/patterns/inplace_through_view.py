"""Box decoding writes through a named view of the output tensor."""

from torch import nn


class Model(nn.Module):
    def forward(self, x):
        y = x.sigmoid()
        centre = y[..., :2]
        centre.mul_(2).sub_(0.5)
        y[..., 2:4] = y[..., 2:4] ** 2
        return y


INPUTS = {"x": {"shape": ["batch", 5, 6], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
