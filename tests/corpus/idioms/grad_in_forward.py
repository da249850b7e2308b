"""Forces as the gradient of a learnt energy."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(3, 16), nn.SiLU(), nn.Linear(16, 1))

    def forward(self, positions):
        with torch.enable_grad():
            positions = positions.detach().requires_grad_(True)
            energy = self.energy(positions).sum()
            (slope,) = torch.autograd.grad(energy, positions)
        return energy.detach(), -slope


INPUTS = {"positions": {"shape": ["atoms", 3], "dtype": "float32"}}
DIMS = {"atoms": (2, 8, 64)}
