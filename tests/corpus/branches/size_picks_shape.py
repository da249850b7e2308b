"""The sides of a branch give other shapes, and one takes only even sizes."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        if x.shape[1] % 2:
            return self.first(x)
        return self.second(x.view(2, -1, 2, 4).amax(2))


INPUTS = {"x": {"shape": [2, "rows", 4]}}
DIMS = {"rows": (3, 12, 40)}
