"""A Python loop over the frames of a clip whose length is dynamic."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 3)

    def forward(self, clip):
        state, outs = clip.new_zeros(2, 3), []
        for frame in clip.unbind(1):
            state = self.cell(frame, state)
            outs.append(state)
        return torch.stack(outs, 1)


INPUTS = {"clip": {"shape": [2, "frames", 4], "dtype": "float32"}}
DIMS = {"frames": (2, 4, 7)}
