"""Dynamic voxelisation: unique cell ids with the inverse map and counts."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, cell):
        ids, inverse, counts = torch.unique(cell, return_inverse=True, return_counts=True)
        return ids, counts[inverse]


INPUTS = {"cell": {"shape": ["points"], "dtype": "int64", "range": [0, 9]}}
DIMS = {"points": (3, 20, 40)}
