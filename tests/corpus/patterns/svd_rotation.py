"""A predicted 3x3 matrix is projected to the nearest orthogonal one by SVD."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        u, _, vh = torch.linalg.svd(x + 2 * torch.eye(3))
        return u @ vh


INPUTS = {"x": {"shape": ["batch", 3, 3], "dtype": "float32", "range": [-0.5, 0.5]}}
DIMS = {"batch": (1, 2, 4)}
