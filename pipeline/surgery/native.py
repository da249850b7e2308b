"""The operators that classic TensorRT has a layer or a plugin for, and that the portable graph spells out."""

from __future__ import annotations

from ..graph.ir import Node

CLASSIC_TARGET = "tensorrt"
_SCATTERS = ("ScatterElements", "ScatterND")
_OTHERS = ("NonZero", "NonMaxSuppression", "RoiAlign", "DeformConv")


def is_native(node: Node) -> bool:
    if node.full_name in _SCATTERS:
        return bool(node.attrs.get("reduction", "none") != "none")
    return node.full_name in _OTHERS
