"""torchvision Swin transformer (two stages), dynamic batch, height and width."""

from torchvision.models.swin_transformer import SwinTransformer

INPUTS = {"image": {"shape": ["batch", 3, "height", "width"]}}
DIMS = {"batch": (1, 2, 3), "height": (32, 64, 100), "width": (32, 96, 116)}


def Model():
    return SwinTransformer([4, 4], 16, [2, 1], [2, 2], [4, 4], num_classes=10)
