"""Points are splatted onto a grid with index_put and accumulate=True."""

from torch import nn


class Model(nn.Module):
    def forward(self, value, cell):
        return value.new_zeros(4, 4).index_put((cell[:, 0], cell[:, 1]), value, accumulate=True)


INPUTS = {
    "value": {"shape": ["points"], "dtype": "float32"},
    "cell": {"shape": ["points", 2], "dtype": "int64", "range": [0, 3]},
}
DIMS = {"points": (4, 30, 50)}
