"""A small model with a rule to fire, an output of integers, and data to calibrate on."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Conv2d(3, width, 3, padding=1)
        self.body = nn.Conv2d(width, width, 3, padding=1)
        self.head = nn.Linear(width, 4)

    def forward(self, image, gain):
        features = self.body(self.stem(image).relu()).relu()
        shifted = torch.zeros_like(features)
        shifted[..., 1:] = features[..., :-1]
        scores = self.head(shifted.mean((2, 3))) * gain
        return {"scores": scores, "label": scores.argmax(1)}


def batches(count):
    generator = torch.Generator().manual_seed(0)
    for _ in range(count):
        yield {"image": torch.rand(2, 3, 16, 8, generator=generator)}
