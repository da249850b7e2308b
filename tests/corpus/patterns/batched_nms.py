"""Detector post-processing: score threshold, then class-aware NMS."""

import torch
from torch import nn
from torchvision import ops


class Model(nn.Module):
    def forward(self, boxes, scores):
        corners = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)
        best, label = scores.max(1)
        good = best > 0.5
        corners, best, label = corners[good], best[good], label[good]
        keep = ops.batched_nms(corners, best, label, 0.3)
        return corners[keep], best[keep], label[keep]


INPUTS = {
    "boxes": {"shape": ["boxes", 4], "dtype": "float32", "range": [1, 10]},
    "scores": {"shape": ["boxes", 3], "dtype": "float32", "range": [0, 1]},
}
DIMS = {"boxes": (4, 20, 40)}
