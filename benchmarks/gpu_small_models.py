"""Small models that each put one question to a GPU. The layers of the first two all have an 8-bit form."""

import torch
from torch import nn


def convolutions():
    layers = [layer for _ in range(3) for layer in (nn.Conv2d(32, 32, 3, padding=1), nn.ReLU())]
    return nn.Sequential(*layers, nn.Flatten(2), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 32))


def transformer():
    return nn.Sequential(*(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2)))


def log_softmax():
    return nn.LogSoftmax(-1)


def samples(shape):
    generator = torch.Generator().manual_seed(0)
    for _ in range(32):
        yield torch.randn(4, *shape, generator=generator)
