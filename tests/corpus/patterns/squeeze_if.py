"""squeeze(dim) on an axis whose size is only known at run time, ahead of a recurrent layer."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, (4, 3), stride=(4, 1))
        self.rnn = nn.LSTM(4, 3)

    def forward(self, x):
        y = self.conv(x).squeeze(2)
        return self.rnn(y.permute(2, 0, 1))[0]


INPUTS = {"x": {"shape": ["batch", 1, "h", "w"], "dtype": "float32"}}
DIMS = {"batch": (1, 2, 3), "h": (5, 6, 7), "w": (8, 16, 24)}
