"""The dynamic length of a recurrent layer's output is read again to build a reversing index."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(4, 3, batch_first=True)

    def forward(self, x):
        y = self.rnn(x)[0]
        back = torch.arange(y.shape[1] - 1, -1, -1)
        return y.gather(1, back[None, :, None].expand_as(y))


INPUTS = {"x": {"shape": [2, "steps", 4], "dtype": "float32"}}
DIMS = {"steps": (2, 5, 8)}
