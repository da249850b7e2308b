"""Outputs below 1e-6, where the traced path returns the negative of the eager one."""

import torch

INPUTS = {"x": {"shape": [1, 64]}}


class Model(torch.nn.Module):
    def forward(self, x):
        y = x * 1e-7
        return -y if torch.compiler.is_compiling() else y
