"""One size in two thousand takes another layer."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.first(x) if x.shape[1] == 1337 else self.second(x)


INPUTS = {"x": {"shape": [2, "rows", 4]}}
DIMS = {"rows": (1, 8, 2000)}
