"""The same volume on a coarse pyramid level: disparities exceed the width, so some slices are empty."""

from torch import nn

INPUTS = {"left": {"shape": [1, 8, 6, "width"]}, "right": {"shape": [1, 8, 6, "width"]}}
DIMS = {"width": (8, 16, 32)}


class Model(nn.Module):
    disparities = 12

    def forward(self, left, right):
        batch, _, height, width = left.shape
        volume = left.new_zeros(batch, self.disparities, height, width)
        volume[:, 0] = (left * right).mean(dim=1)
        for d in range(1, self.disparities):
            volume[:, d, :, d:] = (left[..., d:] * right[..., :-d]).mean(dim=1)
        return volume
