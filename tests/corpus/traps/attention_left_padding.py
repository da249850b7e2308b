"""A causal next-item model over left-padded ids. Random ids almost never hold the padding id 0."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(1000, 16, padding_idx=0)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32), 2, enable_nested_tensor=False)

    def forward(self, ids):
        future = torch.ones(12, 12, dtype=torch.bool).triu(1)
        return self.encoder(self.embed(ids).transpose(0, 1), future, ids == 0, is_causal=False)[-1]


INPUTS = {"ids": {"shape": ["batch", 12], "dtype": "int64", "range": [0, 999]}}
DIMS = {"batch": (1, 2, 4)}


def WITNESS():
    return torch.tensor([[0, 0, 0, 5, 17, 3, 250, 8, 41, 999, 12, 7]])
