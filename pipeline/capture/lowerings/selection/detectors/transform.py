"""The way in and out of a detector: resizing, padding to a batch, and mapping results back."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .... import torch_compat
from ..operators import resized_size
from .rows import cut_all, uncut_all


def _as_size(value: Tensor, largest: int) -> Any:
    """A size of its own. As a formula of the input's sizes it would swell with every layer that follows."""
    size = value.item()
    torch_compat.assume(size >= 1)
    torch_compat.assume(size <= largest)
    return size


def resize(
    original: Callable[..., Any],
    image: Tensor,
    min_size: int,
    max_size: int,
    target: Any = None,
    fixed_size: Any = None,
) -> Any:
    if fixed_size is not None or target is not None or all(isinstance(side, int) for side in image.shape[-2:]):
        return original(image, min_size, max_size, target, fixed_size)
    size = [_as_size(side, max_size) for side in resized_size(image, min_size, max_size)]
    return functional.interpolate(image[None], size=size, mode="bilinear", align_corners=False)[0], None


def batch_images(self: Any, images: list[Tensor], size_divisible: int = 32) -> Tensor:
    def padded(axis: int) -> Any:
        sides: list[Any] = [image.shape[axis] for image in images]
        longest = reduce(torch.sym_max, sides)
        blocks = (longest + size_divisible - 1) // size_divisible
        if not isinstance(blocks, int):
            blocks = _as_size(images[0].new_full((), blocks, dtype=torch.int64), 2**31 // size_divisible)
        return blocks * size_divisible

    height, width = padded(1), padded(2)
    rims = [(0, width - image.shape[2], 0, height - image.shape[1]) for image in images]
    for rim in rims:
        torch_compat.assume(rim[1] >= 0)
        torch_compat.assume(rim[3] >= 0)
    return torch.stack([functional.pad(image, rim) for image, rim in zip(images, rims, strict=True)])


def postprocess(
    original: Callable[..., Any], self: Any, result: list[dict[str, Tensor]], *sizes: Any, **named: Any
) -> Any:
    sources = [source for fields in result if (source := uncut_all(fields))]
    if len(sources) < len(result):
        return original(self, result, *sizes, **named)
    mapped = original(self, [fields for fields, _ in sources], *sizes, **named)
    for fields, padded, (_, count) in zip(result, mapped, sources, strict=True):
        fields.update(cut_all(padded, count))
    return result


def set_cell_anchors(original: Callable[..., Any], self: Any, dtype: torch.dtype, device: torch.device) -> None:
    """torch.export objects to attributes that are assigned while it traces, even to the same values."""
    if any(anchors.dtype != dtype for anchors in self.cell_anchors):
        original(self, dtype, device)
