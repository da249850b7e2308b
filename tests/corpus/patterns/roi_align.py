"""RoIAlign with adaptive sampling over a dynamic number of boxes."""

import torch
from torch import nn
from torchvision import ops


class Model(nn.Module):
    def forward(self, x, boxes):
        corners = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)
        return ops.roi_align(x, [corners], 3, spatial_scale=0.5, aligned=True)


INPUTS = {
    "x": {"shape": [1, 3, 16, 16], "dtype": "float32"},
    "boxes": {"shape": ["boxes", 4], "dtype": "float32", "range": [1, 14]},
}
DIMS = {"boxes": (1, 4, 8)}
