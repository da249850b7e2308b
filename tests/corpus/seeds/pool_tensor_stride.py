"""Pool kernel and stride are 0-d tensors made from static dims of the input; the batch is dynamic."""

import torch
import torch.nn.functional as F
from torch import nn

INPUTS = {"x": {"shape": ["batch", 3, 24, 24]}}
DIMS = {"batch": (1, 2, 4)}


class Model(nn.Module):
    def forward(self, x):
        step = [torch.tensor(x.shape[1]).int(), torch.tensor(x.shape[1]).int()]
        return F.max_pool2d(x, kernel_size=[4, 4], stride=step), F.avg_pool2d(x, kernel_size=step, stride=step)
