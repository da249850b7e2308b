"""A custom autograd.Function whose symbolic emits a plugin node, though its forward is plain torch."""

import torch
from torch import nn


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def symbolic(g, x):
        return g.op("vendor::Gate", x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 1)

    def forward(self, x):
        return Gate.apply(self.conv(x))


INPUTS = {"x": {"shape": ["batch", 4, 6, 6], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
