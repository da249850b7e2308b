"""Small pieces that the rules of this family share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....graph.ir import DType
from ....graph.sizes import product
from ...rule import Builder, Size, Value


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "iub"


def extreme(dtype: DType, largest: bool) -> Any:
    """The value that no other of this type passes."""
    if dtype.kind == "b":
        return np.array(largest)
    if is_float(dtype):
        return np.array(np.inf if largest else -np.inf, dtype)
    return np.array(np.iinfo(dtype).max if largest else np.iinfo(dtype).min, dtype)


def full(op: Builder, shape: Sequence[Size], value: Any, dtype: Any) -> Value:
    return op.Expand(op.constant(value, dtype), list(shape))


def positions(op: Builder, length: Size, dtype: Any = np.int64) -> Value:
    return op.cast(op.Range(0, length, 1), dtype)


def flat(op: Builder, x: Value) -> Value:
    return op.reshape(x, [product(x.shape)])


def extended(op: Builder, x: Value, axis: int, count: Size, value: Any = 0) -> Value:
    """`x` with `count` more entries at the end of an axis."""
    return op.Concat(x, full(op, [*x.shape[:axis], count, *x.shape[axis + 1 :]], value, x.dtype), axis=axis)


def count_true(op: Builder, mask: Value, axes: Sequence[int] | None = None, keepdims: int = 0) -> Value:
    return op.ReduceSum(op.cast(mask, np.int32), axes and list(axes), keepdims=keepdims)


def any_true(op: Builder, mask: Value, axes: Sequence[int] | None = None) -> Value:
    return op.Greater(count_true(op, mask, axes), 0)


def from_start(op: Builder, indices: Value, length: Size | Value) -> Value:
    """Indices with the negative ones counted from the end."""
    indices = op.cast(indices, np.int64)
    if op.value_bounds(indices)[0] >= 0:
        return indices
    return op.Where(op.Less(indices, 0), op.Add(indices, length), indices)


def starts_of_runs(op: Builder, rows: Value) -> Value:
    """Where an element differs from the one before it on the last axis. The first one does."""
    place = positions(op, rows.shape[-1])
    before = op.Gather(rows, op.Max(op.Sub(place, 1), 0), axis=-1)
    return op.Or(op.Not(op.Equal(rows, before)), op.Equal(place, 0))
