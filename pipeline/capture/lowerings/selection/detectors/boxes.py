"""Suppression and decoding of boxes, with no Python branch on their number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .... import torch_compat
from ....lowering import Unsupported
from ..operators import suppress

_SHIFTED_UP_TO = 1000
"""Past this many boxes, torchvision on the CPU suppresses class by class instead of moving the classes apart."""


def _suppress(boxes: Tensor, scores: Tensor, threshold: float, limit: int | None) -> Tensor:
    if isinstance(threshold, Tensor) or threshold < 0:
        raise Unsupported("NMS needs an IoU threshold that is a number, 0 or more", help="pass a Python float")
    # ONNX would swap inverted corners back. Collapsed instead, such a box overlaps nothing.
    first, second = boxes[:, :2], boxes[:, 2:]
    corners = torch.cat([first, torch.maximum(first, second)], 1)
    kept: Tensor = suppress(corners.float(), scores.float(), min(float(threshold), 1.0), limit)
    return kept


def _apart(boxes: Tensor, classes: Tensor, real: Tensor) -> Tensor:
    """Moves each class to a place of its own, by the same amounts as torchvision, so that they round alike."""
    boxes = boxes.float()
    highest = torch.where(real[:, None], boxes, -torch.inf).amax((0, 1))
    lowest = torch.where(real[:, None], boxes, 0).amin((0, 1)).clamp(max=0)
    number = real.long().sum(0)
    span = torch.where(number > 0, highest, 0) - torch.where(number > _SHIFTED_UP_TO, lowest, 0)
    return boxes + (classes.float() * (span + 1))[:, None]


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return _suppress(boxes, scores, iou_threshold, None)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    if isinstance(boxes.shape[0], int) and boxes.shape[0] == 0:
        return idxs.new_zeros(0, dtype=torch.int64)
    if torch_compat.depends_on_values(boxes.shape[0]):
        # Tracing `amax` takes this for granted, and PyTorch 2.8 must be told. ONNX's reductions need no such thing.
        torch_compat.assume(boxes.shape[0] > 0)
    return nms(_apart(boxes, idxs, torch.ones_like(scores, dtype=torch.bool)), scores, iou_threshold)


def survivors(
    boxes: Tensor, scores: Tensor, classes: Tensor, real: Tensor, threshold: float, limit: int
) -> tuple[Tensor, int]:
    """Class-aware NMS of the real boxes: `limit` indices, and how many of them count."""
    kept = _suppress(_apart(boxes, classes, real), torch.where(real, scores, -torch.inf), threshold, limit)
    return torch.cat([kept, kept.new_zeros(limit)]).narrow(0, 0, limit), kept.shape[0]


def is_large(boxes: Tensor, min_size: float) -> Tensor:
    return (boxes[:, 2] - boxes[:, 0] >= min_size) & (boxes[:, 3] - boxes[:, 1] >= min_size)


def clip(boxes: Tensor, size: Sequence[int]) -> Tensor:
    height, width = (boxes.new_full((), side) for side in size)
    return torch.minimum(boxes.clamp(min=0), torch.stack([width, height, width, height]))


def decode(self: Any, rel_codes: Tensor, boxes: Sequence[Tensor]) -> Tensor:
    decoded: Tensor = self.decode_single(rel_codes.flatten(1), torch.cat(list(boxes)))
    return torch.unflatten(decoded, 1, (decoded.shape[1] // 4, 4))


def topk_min(input: Tensor, orig_kval: int, axis: int) -> Any:
    return torch.sym_min(orig_kval, input.shape[axis])
