"""Attention with a boolean mask. PyTorch gives zeros for a row with no key left."""

import torch
from torch import nn
from torch.nn import functional


class Model(nn.Module):
    def forward(self, q, kv, keep):
        return functional.scaled_dot_product_attention(q, kv, kv, keep[:, None, None])


INPUTS = {
    "q": {"shape": [2, 2, 4, 8], "dtype": "float32"},
    "kv": {"shape": [2, 2, 32, 8], "dtype": "float32"},
    "keep": {"shape": [2, 32], "dtype": "bool"},
}


def WITNESS():
    values = torch.Generator().manual_seed(1)
    keep = torch.arange(32) < torch.tensor([[9], [0]])
    return torch.rand(2, 2, 4, 8, generator=values), torch.rand(2, 2, 32, 8, generator=values), keep
