"""Squeezing by axes that are known when the engine is built."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import torch_compat
from ..lowering import Lowering


def _squeeze(input: torch.Tensor, dim: int | Sequence[int] | None = None, *, axis: Any = None) -> Any:
    chosen = axis if dim is None else dim
    axes = range(input.dim()) if chosen is None else [chosen] if isinstance(chosen, int) else chosen
    if not input.dim() or all(isinstance(input.shape[each], int) for each in axes):
        return NotImplemented
    ones = [each for each in axes if _is_one(input.shape[each])]
    return torch.ops.aten.squeeze.dims(input, ones) if ones else torch.ops.aten.alias.default(input)


def _is_one(size: Any) -> bool:
    return torch_compat.guard_or_false(size == 1) if torch_compat.depends_on_values(size) else bool(size == 1)


def _of_longer_axis(x: torch.Tensor, dim: int) -> Any:
    """PyTorch leaves such an axis, and ONNX rejects it."""
    return x.clone() if x.dim() and torch_compat.statically_known_true(x.shape[dim] != 1) else NotImplemented


SQUEEZE = Lowering(
    "squeeze-axes",
    """Name the axes that `squeeze` removes from a dynamic shape.

    TensorRT needs every rank at build time, and PyTorch takes a dynamic size not to be 1 without recording that.
    This records it, so that the sizes at which the rank changes are found.
    """,
    calls={torch.squeeze: _squeeze, torch.Tensor.squeeze: _squeeze},
    decompositions={torch.ops.aten.squeeze.dim: _of_longer_axis},
)
