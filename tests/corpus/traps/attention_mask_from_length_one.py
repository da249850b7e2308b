"""Attention with a boolean padding mask. A probe draws a row with no real token: PyTorch gives zeros, the graph a mean.

The test of the length is there because it keeps the TorchScript exporter, which gets the row right, from stepping in.
"""

from torch import nn


class Model(nn.Module):
    def forward(self, x, attention_mask):
        x = x[:, None]
        keep = attention_mask.bool()[:, None, None, :].expand(-1, 1, x.shape[2], -1)
        causal = bool(x.shape[2] > 1) and keep is None
        return nn.functional.scaled_dot_product_attention(x, x, x, attn_mask=keep, is_causal=causal)


INPUTS = {
    "x": {"shape": ["batch", "length", 16], "dtype": "float32"},
    "attention_mask": {"shape": ["batch", "length"], "dtype": "int64", "range": [0, 1]},
}
DIMS = {"batch": (1, 16, 64), "length": (1, 8, 16)}
