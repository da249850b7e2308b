"""nn.MultiheadAttention with a padding mask, dynamic in batch and length."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        pad = (x[..., 0] > 0.5) & (torch.arange(x.shape[1]) > 0)
        return self.attention(x, x, x, key_padding_mask=pad, need_weights=False)[0]


INPUTS = {"x": {"shape": ["batch", "tokens", 8], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4), "tokens": (2, 5, 9)}
