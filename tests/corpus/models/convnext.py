"""timm ConvNeXtV2-atto (one block a stage), dynamic batch, height and width."""

import timm

INPUTS = {"image": {"shape": ["batch", 3, "height", "width"]}}
DIMS = {"batch": (1, 2, 3), "height": (32, 64, 100), "width": (32, 96, 130)}


def Model():
    return timm.create_model("convnextv2_atto", depths=(1, 1, 1, 1), num_classes=10)
