"""Tokens are folded back to a square map whose side is the square root of a dynamic length."""

import math

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)

    def forward(self, x):
        tokens = self.norm(x.flatten(2).transpose(1, 2))
        side = int(math.sqrt(tokens.shape[1]))
        return tokens.transpose(1, 2).reshape(1, 4, side, side)


INPUTS = {"x": {"shape": [1, 4, "side", "side"], "dtype": "float32"}}
DIMS = {"side": (2, 4, 7)}
