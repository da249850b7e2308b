"""A size whose float64 rounding differs from the exact fraction at some lengths."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        rows = x.shape[1]
        return self.first(x[:, : int(rows * (49 / rows)) - 40]), self.second(x[:, : int(rows * 0.7)])


INPUTS = {"x": {"shape": [2, "rows", 4]}}
DIMS = {"rows": (10, 20, 400)}
