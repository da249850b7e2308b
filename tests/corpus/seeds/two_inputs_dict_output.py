"""A speech encoder's signature: features and lengths in, a dict out, with a length mask inside."""

import torch
from torch import nn

INPUTS = {
    "audio_signal": {"shape": ["batch", 80, "frames"]},
    "length": {"shape": ["batch"], "dtype": "int64", "range": [8, 16]},
}
DIMS = {"batch": (1, 2, 4), "frames": (16, 64, 200)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.subsample = nn.Conv1d(80, 32, 3, 2, 1)
        self.attention = nn.MultiheadAttention(32, 4, batch_first=True)

    def forward(self, audio_signal, length):
        x = self.subsample(audio_signal).transpose(1, 2)
        length = torch.div(length - 1, 2, rounding_mode="floor") + 1
        padding = torch.arange(x.size(1))[None] >= length[:, None]
        x = x + self.attention(x, x, x, key_padding_mask=padding, need_weights=False)[0]
        return {"encoded": x.transpose(1, 2), "encoded_length": length}
