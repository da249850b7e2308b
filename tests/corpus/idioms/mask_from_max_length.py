"""A padding mask as long as the longest length, which Python reads with item()."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x, lengths):
        longest = int(lengths.max().item())
        padding = torch.arange(longest)[None] >= lengths[:, None]
        x = x[:, :longest]
        return self.attention(x, x, x, key_padding_mask=padding, need_weights=False)[0]


INPUTS = {
    "x": {"shape": ["batch", "frames", 8], "dtype": "float32"},
    "lengths": {"shape": ["batch"], "dtype": "int64", "range": [1, 12]},
}
DIMS = {"batch": (1, 2, 4), "frames": (12, 16, 32)}
