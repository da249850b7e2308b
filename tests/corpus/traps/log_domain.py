"""Match scores in the log domain. Noise gives small similarities, and real descriptors large ones."""

import torch
from torch import nn
from torch.nn import functional


class Model(nn.Module):
    def forward(self, a, b):
        scores = (a * b).sum(-1)
        return functional.logsigmoid(scores), torch.logaddexp(scores, scores.roll(1, 0))


INPUTS = {"a": {"shape": [4, 128], "dtype": "float32"}, "b": {"shape": [4, 128], "dtype": "float32"}}


def WITNESS():
    """Inside the default range. The scores are 104, -104, -104 and -23."""
    a = torch.full((4, 128), 0.9)
    return a, a * torch.tensor([[1], [-1], [-1], [-0.22]])
