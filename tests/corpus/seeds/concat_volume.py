"""A five-dimensional stereo volume: both feature maps are written side by side for each disparity."""

from torch import nn

INPUTS = {"left": {"shape": ["batch", 4, "height", "width"]}, "right": {"shape": ["batch", 4, "height", "width"]}}
DIMS = {"batch": (1, 2, 3), "height": (4, 12, 24), "width": (16, 32, 64)}


class Model(nn.Module):
    disparities = 8

    def __init__(self):
        super().__init__()
        self.aggregate = nn.Conv3d(8, 1, 3, padding=1)

    def forward(self, left, right):
        batch, channels, height, width = left.shape
        volume = left.new_zeros(batch, 2 * channels, self.disparities, height, width)
        for d in range(self.disparities):
            volume[:, :channels, d, :, d:] = left[..., d:]
            volume[:, channels:, d, :, d:] = right[..., : width - d]
        return self.aggregate(volume).squeeze(1).softmax(1)
