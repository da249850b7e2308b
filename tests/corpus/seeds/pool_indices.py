"""Max pooling that also returns its indices."""

from torch import nn

INPUTS = {"x": {"shape": ["batch", 3, 10, 10]}}
DIMS = {"batch": (1, 2, 4)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.MaxPool2d(3, stride=2, padding=1, return_indices=True)

    def forward(self, x):
        return self.pool(x)
