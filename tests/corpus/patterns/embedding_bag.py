"""EmbeddingBag pools a variable number of ids per row."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(20, 4, mode="sum")

    def forward(self, ids):
        return self.bag(ids)


INPUTS = {"ids": {"shape": ["batch", "ids"], "dtype": "int64", "range": [0, 19]}}
DIMS = {"batch": (1, 2, 4), "ids": (2, 3, 6)}
