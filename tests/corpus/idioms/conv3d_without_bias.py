"""A 3-D convolution with no bias. The branch keeps the TorchScript exporter from stepping in."""

from torch import nn

INPUTS = {"x": {"shape": ["batch", 32, 16]}}
DIMS = {"batch": (1, 2, 3)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.Conv3d(8, 8, 3, (1, 2, 2), 1, groups=8, bias=False)

    def forward(self, x):
        x = x * 2 if x.mean() > 0 else x
        heads = x.unflatten(2, (2, 8)).permute(0, 2, 3, 1)
        return self.pool(heads.reshape(-1, 8, 2, 4, 4)).flatten(2)
