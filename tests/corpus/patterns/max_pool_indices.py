"""Overlapping max pool whose argmax positions are an output."""

import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return F.max_pool2d(x, 3, stride=2, padding=1, return_indices=True)


INPUTS = {"x": {"shape": ["batch", 2, 9, 9], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
