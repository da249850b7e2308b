"""torchvision DeepLabV3 on MobileNetV3-Large, dynamic batch, height and width, dict output."""

import torch
import torchvision

INPUTS = {"image": {"shape": ["batch", 3, "height", "width"]}}
DIMS = {"batch": (1, 2, 3), "height": (33, 64, 97), "width": (40, 96, 130)}


def Model():
    net = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None, num_classes=4)
    for m in net.modules():
        if isinstance(m, torch.nn.BatchNorm2d):
            m.momentum = 1.0
    with torch.no_grad():  # real statistics, or the signal dies out
        net(torch.rand(4, 3, 64, 64) * 2 - 1)
    for m in net.modules():
        if isinstance(m, torch.nn.BatchNorm2d):
            m.running_var += 0.01
    return net
