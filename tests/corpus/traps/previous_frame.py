"""A video model that fuses the last call's features, and uses the current ones on the first frame."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.fuse = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(8, 2, 1)
        self.previous = None

    def forward(self, frame):
        features = self.encode(frame)
        previous = features if self.previous is None else self.previous
        self.previous = features.detach()
        return self.fuse(torch.cat([features, previous], 1))


REFUSED_AT = "self.previous"
INPUTS = {"frame": {"shape": [1, 3, 16, 16], "dtype": "float32"}}
