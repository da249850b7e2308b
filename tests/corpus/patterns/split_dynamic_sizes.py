"""Flattened pyramid levels are split apart again by sizes computed from dynamic shapes."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        levels = [x, F.avg_pool2d(x, 2)]
        tokens = torch.cat([v.flatten(2) for v in levels], 2).softmax(2)
        parts = tokens.split([v.shape[2] * v.shape[3] for v in levels], 2)
        return [p.reshape(v.shape) for p, v in zip(parts, levels, strict=True)]


INPUTS = {"x": {"shape": [1, 2, "h", "w"], "dtype": "float32"}}
DIMS = {"h": (12, 16, 23), "w": (10, 20, 27)}
