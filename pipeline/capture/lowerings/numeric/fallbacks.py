"""The ends of PyTorch's own decompositions that have no translation.

The exporter already decomposes every operator that it cannot translate. Many of those decompositions stop at a
primitive that has no translation either, although the ATen operator of the same meaning has one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import torch_compat
from ...lowering import Lowering

aten, prims = torch.ops.aten, torch.ops.prims
_SAME_NAME = """atan2 bitwise_and bitwise_not bitwise_or bitwise_xor erfc exp2 expm1 fmax fmin fmod hypot isfinite log10
    log1p log2 maximum minimum reciprocal rsqrt sign signbit trunc amax amin cat"""


def _product(x: Tensor, dims: Sequence[int] | None, *, output_dtype: torch.dtype | None = None) -> Tensor:
    for axis in sorted(range(x.dim()) if dims is None else dims, reverse=True):
        x = x.prod(axis, dtype=output_dtype or x.dtype)
    return x


def _iota(length: Any, *, start: Any, step: Any, dtype: torch.dtype, **placement: Any) -> Tensor:
    result: Tensor = (torch.arange(length) * step + start).to(dtype)
    return result


def diagonal_scatter(x: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """PyTorch's own writes through a view, which cannot be traced at that stage."""
    matrices = x.movedim((dim1, dim2), (-2, -1))
    rows, columns = torch.arange(matrices.shape[-2])[:, None], torch.arange(matrices.shape[-1])
    places = (columns - max(offset, 0)).clamp(0, source.shape[-1] - 1)
    values = source.to(x.dtype).index_select(-1, places).unsqueeze(-2)
    return torch.where(columns - rows == offset, values, matrices).movedim((-2, -1), (dim1, dim2))


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
    """The exporter takes four axes only."""
    if q.dim() == k.dim() == v.dim() == 4:
        return NotImplemented
    rank = max(q.dim(), k.dim(), v.dim())
    batch = torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])

    def four_axes(x: Tensor) -> Tensor:
        x = x.reshape(*[1] * (3 - x.dim()), *x.shape)
        return x.expand(*batch, *x.shape[-3:]).reshape(math.prod(batch), *x.shape[-3:])

    mask = None if mask is None else four_axes(mask)
    y: Tensor = aten.scaled_dot_product_attention.default(*map(four_axes, (q, k, v)), mask, *args, **kwargs)
    return y.reshape(*batch, *y.shape[-min(rank, 3) :])


FALLBACKS = Lowering(
    "decomposition-gaps",
    """Operators whose decomposition by PyTorch ends in a primitive that ONNX cannot take.

    Each such primitive goes back to the ATen operator of the same meaning. Also here: diagonal_scatter, and
    scaled_dot_product_attention on other than four axes.
    """,
    decompositions={
        **{getattr(prims, name).default: getattr(torch, name) for name in _SAME_NAME.split()},
        prims.prod.default: _product,
        prims.iota.default: _iota,
        prims.rev.default: torch.flip,
        prims.clone.default: torch.clone,
        prims.view_of.default: torch.clone,
        prims.split_dim.default: lambda x, dim, outer: x.unflatten(dim, (outer, x.shape[dim] // outer)),
        prims.collapse_view.default: torch.flatten,
        prims.collapse.default: torch.flatten,
        torch_compat.NEGATED_VIEW: torch.neg,
        aten.diagonal_scatter.default: diagonal_scatter,
        aten.scaled_dot_product_attention.default: _attention,
    },
)
