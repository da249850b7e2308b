"""Message passing sums edge features into nodes with scatter_add."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.lin = nn.Linear(4, 4)

    def forward(self, x, edges):
        message = self.lin(x)[edges[0]]
        return torch.zeros_like(x).scatter_add(0, edges[1, :, None].expand_as(message), message)


INPUTS = {
    "x": {"shape": [6, 4], "dtype": "float32"},
    "edges": {"shape": [2, "edges"], "dtype": "int64", "range": [0, 5]},
}
DIMS = {"edges": (3, 20, 40)}
