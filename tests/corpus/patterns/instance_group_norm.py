"""Instance and group normalisation after a reshape, with dynamic batch and size."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.group, self.instance = nn.GroupNorm(2, 4), nn.InstanceNorm1d(4)

    def forward(self, x):
        y = self.group(x)
        return self.instance(y.reshape(y.shape[0], -1, y.shape[2] * y.shape[3]))


INPUTS = {"x": {"shape": ["batch", 4, "h", "w"], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4), "h": (12, 16, 23), "w": (10, 20, 27)}
