"""As the released docs/extending.md wrote it."""

import torch

from pth2trt import Lowering


def soft_clamp(x, limit):
    return torch.tanh(x / limit) * limit


SOFT_CLAMP = Lowering(
    "soft-clamp",
    "Writes acme's soft clamp kernel in PyTorch operators.",
    decompositions={torch.ops.acme.soft_clamp.default: soft_clamp},
)
