"""Voxel features are the mean of their points, by scatter_reduce without the initial value."""

from torch import nn


class Model(nn.Module):
    def forward(self, x, voxel):
        return x.new_zeros(5, 3).scatter_reduce(0, voxel[:, None].expand_as(x), x, "mean", include_self=False)


INPUTS = {
    "x": {"shape": ["points", 3], "dtype": "float32"},
    "voxel": {"shape": ["points"], "dtype": "int64", "range": [0, 4]},
}
DIMS = {"points": (3, 20, 40)}
