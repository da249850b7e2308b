"""Sorting, and the statistics that are read from a sorted tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ... import torch_compat
from ...lowering import Lowering
from .searching import comparable

aten = torch.ops.aten
Pair = tuple[Tensor, Tensor]
_RANKS_ARE_EXACT = bool(torch.arange(41.0).quantile(0.7, interpolation="lower") == 27)
"""Later releases of PyTorch multiply a quantile's float32 share by the length in float64, earlier ones in float32."""
_RANK_UNIT = 1 << 36
"""Fixed point stands in for float64. It holds every share from 2⁻¹³ up exactly, and lengths up to 2²⁷."""


def _sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Pair:
    """A TopK of the whole axis. ONNX gives ties to the lower index, so it is stable."""
    if x.dim() == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    values, indices = comparable(x).topk(x.shape[dim], dim, largest=descending)
    return values.to(x.dtype), indices


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if x.dim() == 0:
        return _sort(x)
    if sorted and comparable(x).dtype == x.dtype:
        return NotImplemented
    values, indices = comparable(x).topk(k, dim, largest)
    return values.to(x.dtype), indices


def _ascending(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Values and indices sorted along the last axis with NaN as infinity, and where the NaNs were."""
    missing = x.isnan() if x.is_floating_point() else torch.zeros_like(x, dtype=torch.bool)
    values, indices = _sort(torch.where(missing, torch.inf, x) if x.is_floating_point() else x)
    return values, indices, missing.long()


def _at(x: Tensor, position: Callable[[Tensor], Pair], dim: int, keepdim: bool) -> Pair:
    """Applies a choice of one element of the last axis to the axis `dim`."""
    if x.dim() == 0:
        return _sort(x)
    values, indices = (chosen.movedim(-1, dim) for chosen in position(x.movedim(dim, -1)))
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def _middle(x: Tensor, skip_nan: bool) -> Pair:
    values, indices, missing = _ascending(x)
    nans = missing.sum(-1, keepdim=True)
    place = (x.shape[-1] - 1 - nans).clamp(min=0) // 2
    value, index = values.gather(-1, place), indices.gather(-1, place)
    if not x.is_floating_point():
        return value, index
    spoiled = nans == x.shape[-1] if skip_nan else nans > 0
    first_nan = missing.float().argmax(-1, keepdim=True)
    return torch.where(spoiled, torch.nan, value), torch.where(spoiled, first_nan, index)


def _median(x: Tensor, dim: int, keepdim: bool = False, *, skip_nan: bool = False) -> Pair:
    return _at(x, partial(_middle, skip_nan=skip_nan), dim, keepdim)


def _median_of_all(x: Tensor, *, skip_nan: bool = False) -> Tensor:
    return _median(x.flatten(), 0, skip_nan=skip_nan)[0]


def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    def kth(rows: Tensor) -> Pair:
        values, indices = comparable(rows).topk(k, largest=False)
        return values.narrow(-1, k - 1, 1).to(x.dtype), indices.narrow(-1, k - 1, 1)

    return _at(x, kth, dim, keepdim)


def _most_frequent(x: Tensor) -> Pair:
    """The smallest of the most frequent values, and its last position."""
    values, indices = _sort(comparable(x))
    seen_before = torch.arange(x.shape[-1], device=x.device) - torch.searchsorted(values, values)
    place = seen_before.float().argmax(-1, keepdim=True)
    return values.gather(-1, place).to(x.dtype), indices.gather(-1, place)


def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    return _at(x, _most_frequent, dim, keepdim)


def _ranks(shares: Tensor, last: Tensor) -> tuple[Tensor, Tensor, int]:
    """The whole part of `shares * last`, the rest, and the unit of the rest."""
    if _RANKS_ARE_EXACT and shares.dtype != torch.float64:
        ranks = (shares.float() * _RANK_UNIT).long() * last
        return ranks // _RANK_UNIT, ranks % _RANK_UNIT, _RANK_UNIT
    ranks = shares * last.to(shares.dtype)
    return ranks.floor().long(), ranks - ranks.floor(), 1


def _quantile(
    x: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    skip_nan: bool = False,
) -> Tensor:
    shares = q if isinstance(q, Tensor) else x.new_full((), q)
    whole = dim is None or x.dim() == 0
    rows = x.flatten() if dim is None or whole else x.movedim(dim, -1)
    values, _, missing = _ascending(rows)
    nans = missing.sum(-1, keepdim=True)
    below, past, unit = _ranks(shares.reshape(-1), (rows.shape[-1] - 1 - nans).clamp(min=0))
    above = below + (past > 0).long()
    nearest = torch.where((past * 2 > unit) | ((past * 2 == unit) & (below % 2 == 1)), above, below)
    result = values.gather(-1, {"higher": above, "nearest": nearest}.get(interpolation, below))
    if interpolation in ("linear", "midpoint"):
        weight = past.to(x.dtype) / unit if interpolation == "linear" else torch.full_like(result, 0.5)
        result = torch.lerp(result, values.gather(-1, above), weight)
    result = torch.where(nans == rows.shape[-1] if skip_nan else nans > 0, torch.nan, result).movedim(-1, 0)
    if keepdim:
        result = result[(..., *[None] * x.dim())] if dim is None or whole else result.unsqueeze(dim % x.dim() + 1)
    return result if shares.dim() else result.squeeze(0)


def _unique(x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False) -> Any:
    if comparable(x).dtype == x.dtype:
        return NotImplemented
    values, inverse, counts = torch_compat.UNIQUE(comparable(x), sorted, return_inverse, return_counts)
    return values.to(x.dtype), inverse, counts


def _unique_slices(x: Tensor, dim: int, *flags: bool, **named_flags: bool) -> Any:
    if comparable(x).dtype == x.dtype:
        return NotImplemented
    values, inverse, counts = aten.unique_dim.default(comparable(x), dim, *flags, **named_flags)
    return values.to(x.dtype), inverse, counts


def _unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    source, axis = (x.flatten(), 0) if dim is None else (x, dim)
    rows = comparable(source).movedim(axis, 0)
    position = torch.arange(rows.shape[0], device=x.device)
    differs = rows != rows.index_select(0, (position - 1).clamp(min=0))
    starts_run = (differs.flatten(1).long().sum(1) > 0 if rows.dim() > 1 else differs) | (position == 0)
    starts = starts_run.nonzero().squeeze(1)
    run = starts_run.long().cumsum(0) - 1
    ends = torch.cat([starts, starts.new_full((1,), rows.shape[0])]).narrow(0, 1, starts.shape[0])
    nothing = position.new_zeros(0)
    inverse = (run.reshape(x.shape) if dim is None else run) if return_inverse else nothing
    return source.index_select(axis, starts), inverse, ends - starts if return_counts else nothing


SORTING = Lowering(
    "order-statistics",
    """Stable sorts, `median`, `kthvalue`, `mode` and `quantile`, with their `nan` variants.

    ONNX has only TopK. Each of these becomes a TopK of the whole axis and a choice from the result.
    """,
    decompositions={
        aten.sort.default: _sort,
        aten.sort.stable: _sort,
        aten.topk.default: _topk,
        aten.kthvalue.default: _kthvalue,
        aten.mode.default: _mode,
        aten.median.default: _median_of_all,
        aten.median.dim: _median,
        aten.nanmedian.default: partial(_median_of_all, skip_nan=True),
        aten.nanmedian.dim: partial(_median, skip_nan=True),
        aten.quantile.default: _quantile,
        aten.quantile.scalar: _quantile,
        aten.nanquantile.default: partial(_quantile, skip_nan=True),
        aten.nanquantile.scalar: partial(_quantile, skip_nan=True),
    },
)

UNIQUE = Lowering(
    "unique-types",
    """`unique` of any type, and `unique_consecutive` along any axis.

    Narrow types are widened around ONNX's Unique. Runs of equal values are found by comparing neighbours.
    """,
    decompositions={
        torch_compat.UNIQUE: _unique,
        aten.unique_dim.default: _unique_slices,
        aten.unique_consecutive.default: _unique_consecutive,
    },
)
