"""torchvision Swin whose feature map is exactly one window at opt, dynamic height and width."""

from torch import nn
from torchvision.models.swin_transformer import SwinTransformer

INPUTS = {"image": {"shape": [1, 3, "height", "width"]}}
DIMS = {"height": (16, 16, 32), "width": (16, 16, 48)}


def Model():
    net = SwinTransformer([4, 4], 16, [2], [2], [4, 4], num_classes=10)
    for m in net.modules():
        if isinstance(m, nn.Linear):
            nn.init.normal_(m.weight, std=0.3)
    return net
