"""Encoder-decoder that unpools with the indices its max pool recorded."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.enc, self.mid = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 4, 1)
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)

    def forward(self, x):
        y, where = self.pool(self.enc(x))
        return self.unpool(self.mid(y), where)


INPUTS = {"x": {"shape": ["batch", 3, 8, 12], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 4)}
