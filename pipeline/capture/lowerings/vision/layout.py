"""Padding and lists, where the exporter's own translation does not run."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from ...lowering import Lowering
from .arguments import aten, is_fixed


def pad(input: torch.Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    if mode == "constant" or not is_fixed(*pad) or min(pad, default=0) >= 0:
        return NotImplemented
    cut, added = [min(amount, 0) for amount in pad], [max(amount, 0) for amount in pad]
    return F.pad(F.pad(input, cut), added, mode) if mode == "circular" else F.pad(F.pad(input, added, mode), cut)


def _each(function: Any, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [function(tensor) for tensor in tensors]


NEGATIVE_PADDING = Lowering(
    "negative-padding",
    """Splits reflecting, replicating or circular padding that also crops into the two steps, in PyTorch's order.

PyTorch reflects and replicates the uncropped tensor, but wraps the cropped one. ONNX Runtime always crops first.""",
    calls={F.pad: pad},
)

STACKED_LISTS = Lowering(
    "stacked-lists",
    """Exports `hstack`, `vstack`, `dstack`, `column_stack` and `atleast_1d` to `atleast_3d` one tensor at a time.

The exporter maps over their list with SequenceMap, which TensorRT lacks.""",
    decompositions={
        packet.Sequence: partial(_each, packet.default)
        for packet in (aten.atleast_1d, aten.atleast_2d, aten.atleast_3d)
    },
)
