"""Operators that PyTorch has for integers too, and ONNX only for floats."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...lowering import Lowering

aten = torch.ops.aten


def _pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    *batch, _, height, width = x.shape
    blocks = x.reshape(*batch, -1, factor, factor, height, width).movedim((-4, -3), (-3, -1))
    return blocks.reshape(*batch, -1, height * factor, width * factor)


_OF_INTEGERS: dict[Any, Callable[..., Tensor]] = {
    **{getattr(aten, name).default: torch.clone for name in ("ceil", "floor", "round", "trunc")},
    **{
        getattr(aten, name).default: partial(torch.full_like, fill_value=name == "isfinite", dtype=torch.bool)
        for name in ("isfinite", "isinf", "isnan")
    },
    aten.relu.default: lambda x: torch.where(x < 0, 0, x),
    aten.angle.default: lambda x: x.float().angle(),
    aten.pixel_shuffle.default: _pixel_shuffle,
    aten.addmm.default: lambda x, a, b, beta=1, alpha=1: x * int(beta) + a @ b * int(alpha),
}


def _if_whole(function: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return NotImplemented if x.is_floating_point() or x.is_complex() else function(x, *args, **kwargs)


WHOLE_NUMBERS = Lowering(
    "integer-operands",
    """ceil, floor, round, trunc, isfinite, isinf, isnan, relu, angle, pixel_shuffle and addmm of integers.

    The exporter writes operators that ONNX or its runtime has only for floats. Most of these have nothing to compute.
    """,
    decompositions={overload: partial(_if_whole, function) for overload, function in _OF_INTEGERS.items()},
)
