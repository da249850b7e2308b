"""Global pooling spelled with the feature map's own size as the kernel, on a dynamic image size."""

import torch.nn.functional as F
from torch import nn

INPUTS = {"x": {"shape": ["batch", 3, "height", "width"]}}
DIMS = {"batch": (1, 2, 4), "height": (16, 32, 64), "width": (16, 48, 80)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, 2, 1)

    def forward(self, x):
        y = self.conv(x)
        return F.avg_pool2d(y, y.size()[2:]).flatten(1), F.max_pool2d(y, (y.size(2), 1))
