"""Text encoder pools at the position of the largest integer token id."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(186, 4)

    def forward(self, ids):
        ids = ids * 6 + torch.arange(6)
        return self.table(ids)[torch.arange(ids.shape[0]), ids.argmax(1)]


INPUTS = {"ids": {"shape": ["batch", 6], "dtype": "int64", "range": [0, 30]}}
DIMS = {"batch": (1, 2, 4)}
