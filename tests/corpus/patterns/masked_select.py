"""Score thresholding with masked_select and nonzero gives data-dependent output sizes."""

from torch import nn


class Model(nn.Module):
    def forward(self, scores):
        keep = scores > 0.2
        return scores.masked_select(keep), keep.nonzero()


INPUTS = {"scores": {"shape": ["batch", 24], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
