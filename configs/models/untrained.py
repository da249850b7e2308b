"""A stand-in for training, for the examples that have no published weights."""

import torch
from torch import nn


def settled(model: nn.Module, *sample: torch.Tensor) -> nn.Module:
    """Gives batch norm the statistics of a sample.

    With PyTorch's defaults the signal dies out within a few layers, and a check of constant outputs proves nothing.
    """
    for layer in model.modules():
        if isinstance(layer, (nn.BatchNorm1d, nn.BatchNorm2d)):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(*sample)
    return model.eval()
