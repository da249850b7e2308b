"""flex_attention with a distance penalty."""

from torch import nn
from torch.nn.attention.flex_attention import flex_attention


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(32, 96)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        return flex_attention(q, k, v, score_mod=lambda s, b, h, i, j: s - 0.1 * (i - j).abs())


INPUTS = {"x": {"shape": [1, "length", 32], "dtype": "float32"}}
DIMS = {"length": (2, 8, 32)}
