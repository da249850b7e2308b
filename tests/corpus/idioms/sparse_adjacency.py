"""A graph convolution whose fixed adjacency matrix is a sparse tensor."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        ring = torch.eye(12) + torch.eye(12).roll(1, 0) + torch.eye(12).roll(-1, 0)
        self.adjacency = (ring / 3).to_sparse()
        self.project = nn.Linear(8, 4)

    def forward(self, x):
        return torch.sparse.mm(self.adjacency, self.project(x)).relu()


INPUTS = {"x": {"shape": [12, 8], "dtype": "float32"}}
