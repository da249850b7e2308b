"""Masks the first `seen` keys of the last query, where `seen` comes from a counter in the streaming state."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, scores, seen):
        mask = torch.zeros(4, 8, dtype=torch.bool)
        mask[-1, : seen[0].item()] = True
        return scores.masked_fill(mask, -1e4).softmax(-1)


INPUTS = {
    "scores": {"shape": [4, 8], "dtype": "float32"},
    "seen": {"shape": [1], "dtype": "int64", "range": [0, 7]},
}
