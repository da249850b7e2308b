"""ResNet-101 (narrow bottlenecks) behind mean/std normalisation held as plain tensor attributes."""

import torch
import torchvision
from torch import nn

INPUTS = {"image": {"shape": ["batch", 3, "height", "width"], "range": [0, 255]}}
DIMS = {"batch": (1, 2, 3), "height": (32, 64, 97), "width": (32, 96, 113)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torchvision.models.resnet101(num_classes=10, width_per_group=4)
        self.mean = torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1)
        self.std = torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1)
        for m in self.net.modules():
            if hasattr(m, "bn3"):
                nn.init.constant_(m.bn3.weight, 0.2)

    def forward(self, image):
        return self.net((image / 255 - self.mean) / self.std)
