"""Volume rendering weights from a cumulative product of transmittance."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, alpha):
        return alpha * torch.cumprod(1 - alpha, dim=-1)


INPUTS = {"alpha": {"shape": ["rays", 8], "dtype": "float32", "range": [0.05, 0.9]}}
DIMS = {"rays": (1, 4, 9)}
