"""NMS alone over a fixed set of boxes, with no score threshold before it."""

import torch
from torch import nn
from torchvision import ops


class Model(nn.Module):
    def forward(self, boxes, scores):
        corners = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)
        return corners[ops.nms(corners, scores, 0.3)]


INPUTS = {
    "boxes": {"shape": [20, 4], "dtype": "float32", "range": [1, 10]},
    "scores": {"shape": [20], "dtype": "float32", "range": [0, 1]},
}
