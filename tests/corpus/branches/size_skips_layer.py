"""Short inputs pass a layer by."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        if x.shape[1] > 9:
            x = self.first(x).softmax(-1)
        return self.second(x)


INPUTS = {"x": {"shape": [2, "rows", 4]}}
DIMS = {"rows": (1, 4, 20)}
