"""Bidirectional LSTM over packed sequences of different lengths."""

from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, batch_first=True, bidirectional=True)

    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        out, (hidden, _) = self.lstm(packed)
        return nn.utils.rnn.pad_packed_sequence(out, batch_first=True, total_length=6)[0], hidden


INPUTS = {
    "x": {"shape": ["batch", 6, 4], "dtype": "float32"},
    "lengths": {"shape": ["batch"], "dtype": "int64", "range": [1, 6]},
}
DIMS = {"batch": (1, 2, 4)}
