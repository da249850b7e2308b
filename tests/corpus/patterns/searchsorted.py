"""Inverse-CDF sampling finds each query's bin with a batched searchsorted."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, weight, u):
        return torch.searchsorted(weight.cumsum(1) / weight.sum(1, keepdim=True), u, right=True)


INPUTS = {
    "weight": {"shape": ["rays", 8], "dtype": "float32", "range": [0.1, 1]},
    "u": {"shape": ["rays", 5], "dtype": "float32", "range": [0, 1]},
}
DIMS = {"rays": (1, 3, 6)}
