"""A Python if on a tensor value picks one of two same-shaped branches."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 3), nn.Linear(4, 3)

    def forward(self, x):
        if x.abs().sum() > 8:
            return self.a(x)
        return self.b(x)


INPUTS = {"x": {"shape": ["batch", 4], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 8)}
