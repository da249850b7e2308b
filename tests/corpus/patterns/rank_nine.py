"""Video patch extraction passes through a nine-dimensional view."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(24, 4)

    def forward(self, x):
        y = x.view(1, 2, 3, 2, 2, 2, 2, 2, 2).permute(0, 3, 6, 4, 7, 2, 1, 5, 8)
        return self.proj(y.reshape(16, 24))


INPUTS = {"x": {"shape": [2, 3, 8, 8], "dtype": "float32"}}
