"""A stereo correlation volume: new_zeros, then one slice assignment per disparity."""

from torch import nn

INPUTS = {"left": {"shape": ["batch", 16, 24, 64]}, "right": {"shape": ["batch", 16, 24, 64]}}
DIMS = {"batch": (1, 2, 4)}


class Model(nn.Module):
    disparities = 24

    def forward(self, left, right):
        batch, _, height, width = left.shape
        volume = left.new_zeros(batch, self.disparities, height, width)
        volume[:, 0] = (left * right).mean(dim=1)
        for d in range(1, self.disparities):
            volume[:, d, :, d:] = (left[..., d:] * right[..., :-d]).mean(dim=1)
        return volume
