"""One side of a branch on a size reshapes."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        if x.shape[1] > 9:
            return self.first(x).flatten(1).softmax(1).view(x.shape)
        return self.second(x)


INPUTS = {"x": {"shape": [2, "rows", 4]}}
DIMS = {"rows": (1, 4, 20)}
