"""Scatters that combine values, and the operators that are scatters in disguise."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ... import torch_compat
from ...lowering import Lowering, Unsupported
from ...torch_compat import statically_known_true

aten = torch.ops.aten
_MODES = ("sum", "mean", "max")


def _neutral(reduce: str, dtype: torch.dtype) -> float:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if dtype.is_floating_point:
        return -torch.inf if reduce == "amax" else torch.inf
    return torch.iinfo(dtype).min if reduce == "amax" else torch.iinfo(dtype).max


def _is_larger(source: Tensor, index: Tensor) -> bool:
    """PyTorch lets the source be larger than the index, and ONNX does not."""

    return not all(statically_known_true(a == b) for a, b in zip(source.shape, index.shape, strict=False))


def _scatter(x: Tensor, dim: int, index: Tensor, source: Any) -> Any:
    if x.dim() == 0:
        source = source.reshape(-1) if torch.is_tensor(source) else source
        return x.reshape(1).scatter(0, index.reshape(-1), source).reshape(())
    if not torch.is_tensor(source) or not _is_larger(source, index):
        return NotImplemented
    return x.scatter(dim, index, _cropped(source, index))


def _cropped(source: Tensor, index: Tensor) -> Tensor:
    for axis, size in enumerate(index.shape):
        source = source.narrow(axis, 0, size)
    return source


def _scatter_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True) -> Any:
    if x.dim() == 0:
        parts = (x.reshape(1), 0, index.reshape(-1), source.reshape(-1))
        return aten.scatter_reduce.two(*parts, reduce, include_self=include_self).reshape(())
    if _is_larger(source, index):
        source = _cropped(source, index)
    elif include_self and reduce != "mean" and x.dtype != torch.bool:
        return NotImplemented
    if x.dtype == torch.bool:
        return aten.scatter_reduce.two(x.int(), dim, index, source.int(), reduce, include_self=include_self) != 0
    if not include_self:
        # Duplicates all write the same value here, so their order does not matter.
        x = x.scatter(dim, index, torch.full_like(source, _neutral(reduce, x.dtype)))
    if reduce != "mean":
        return aten.scatter_reduce.two(x, dim, index, source, reduce)
    counts = torch.full_like(x, int(include_self), dtype=torch.int32)
    counts = counts.scatter_add(dim, index, torch.ones_like(source, dtype=torch.int32)).clamp(min=1).to(x.dtype)
    total = x.scatter_add(dim, index, source)
    return total / counts if x.is_floating_point() else total // counts


def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    return aten.scatter_reduce.two(x, dim, index, source, "sum")


def _scatter_with(x: Tensor, dim: int, index: Tensor, source: Tensor | float, *, reduce: str) -> Any:
    if not isinstance(source, Tensor):
        source = torch.full_like(index, source, dtype=x.dtype)
    return aten.scatter_reduce.two(x, dim, index, source, "sum" if reduce == "add" else "prod")


def _index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True) -> Any:
    if x.dim():
        dim %= x.dim()
        source = source if source.dim() else source[None]
        index = index.reshape(-1)[(*[None] * dim, slice(None), *[None] * (x.dim() - dim - 1))].expand(source.shape)
    return aten.scatter_reduce.two(x, dim, index.long(), source, reduce, include_self=include_self)


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Any:
    return _index_reduce(x, dim, index, source if alpha == 1 else source * alpha, "sum")


def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).reshape(x.shape)


def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    bins = x.long()
    length: Any = torch.cat([bins + 1, bins.new_full((1,), minlength)]).amax(0).item()
    torch_compat.assume(length >= minlength)
    if weights is None:
        weights = torch.ones_like(bins)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(length).scatter_add(0, bins, weights)


def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    x = x.flatten()
    low, high = (x.amin(0), x.amax(0)) if min == max else (x.new_full((), min), x.new_full((), max))
    widen = (low == high).to(x.dtype)
    low, high = low - widen, high + widen
    inside = (x >= low) & (x <= high)
    place = torch.where(inside, (x - low) * bins / (high - low), 0).long().clamp(max=bins - 1)
    return place.new_zeros(bins).scatter_add(0, place, inside.long()).to(x.dtype)


def _embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    if input.is_nested:
        raise Unsupported("embedding_bag of a nested tensor", help="pass flat ids and their offsets")
    rows = functional.embedding(input, weight)
    if max_norm is not None:
        norms = torch.linalg.vector_norm(rows, norm_type, -1, keepdim=True)
        rows = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[..., None]
    used = torch.ones_like(input)[..., None]
    if padding_idx is not None:
        used = (input != padding_idx % weight.shape[0]).to(input.dtype)[..., None]
        rows = torch.where(used > 0, rows, -torch.inf if mode == "max" else 0)
    if offsets is None:
        pooled, counts = rows.amax(1) if mode == "max" else rows.sum(1), used.sum(1)
    else:
        pooled = _pool_bags(rows, offsets, "amax" if mode == "max" else "sum", include_last_offset)
        counts = _pool_bags(used, offsets, "sum", include_last_offset)
    if mode == "max":
        return torch.where(counts > 0, pooled, 0)
    return pooled / counts.clamp(min=1).to(pooled.dtype) if mode == "mean" else pooled


def _saved_embedding_bag(
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, ...]:
    """The operator as a saved program holds it. Its other three results serve only the backward pass."""
    options: Any = {"per_sample_weights": weights, "include_last_offset": include_last_offset}
    pooled = _embedding_bag(ids, weight, offsets, mode=_MODES[mode], padding_idx=padding_idx, **options)
    return pooled, *(offsets.new_zeros(0) for _ in range(3))


def _pool_bags(rows: Tensor, offsets: Tensor, reduce: str, include_last_offset: bool) -> Tensor:
    bag = torch.searchsorted(offsets.long(), torch.arange(rows.shape[0], device=rows.device), right=True) - 1
    empty = rows.new_full((offsets.shape[0], rows.shape[1]), _neutral(reduce, rows.dtype))
    pooled = empty.scatter_reduce(0, bag[:, None].expand_as(rows), rows, reduce)
    return pooled[:-1] if include_last_offset else pooled


SCATTER_REDUCE = Lowering(
    "scatter-reductions",
    """`scatter_reduce`, `index_add`, `index_reduce`, `put`, `bincount` and `histc`, with every option.

    The exporter writes a mean as a plain scatter, which is wrong, and has no form for several of these. All become
    scatters that add, multiply or take an extreme; a mean is a sum over a count.
    """,
    decompositions={
        aten.scatter.src: _scatter,
        aten.scatter.value: _scatter,
        aten.scatter_reduce.two: _scatter_reduce,
        aten.scatter_add.default: _scatter_add,
        aten.scatter.reduce: _scatter_with,
        aten.scatter.value_reduce: _scatter_with,
        aten.index_reduce.default: _index_reduce,
        aten.index_add.default: _index_add,
        aten.put.default: _put,
        aten.bincount.default: _bincount,
        aten.histc.default: _histc,
    },
)

EMBEDDING_BAG = Lowering(
    "embedding-bag",
    """`EmbeddingBag` in every mode, with offsets, weights and padding.

    The exporter writes a Loop whose state grows. Rows of ids become a lookup and a reduction; flat ids with offsets
    become a lookup and a scatter into their bags.
    """,
    calls={functional.embedding_bag: _embedding_bag},
    decompositions=dict.fromkeys((aten.embedding_bag.default, aten.embedding_bag.padding_idx), _saved_embedding_bag),
)
