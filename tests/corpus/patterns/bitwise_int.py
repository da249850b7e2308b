"""Spatial hashing with integer xor, and, and shifts."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(32, 4)

    def forward(self, cell):
        slot = (cell[:, 0] ^ (cell[:, 1] * 73)) & 63
        return self.table(slot >> 1)


INPUTS = {"cell": {"shape": ["points", 2], "dtype": "int64", "range": [0, 500]}}
DIMS = {"points": (2, 8, 16)}
