"""Proposal selection keeps 4000 scores, above TensorRT's TopK limit."""

from torch import nn


class Model(nn.Module):
    def forward(self, scores):
        return scores.topk(4000, dim=1).values


INPUTS = {"scores": {"shape": ["batch", 6000], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
