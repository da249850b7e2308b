"""Small pieces that rules share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph.ir import DType
from ...graph.shapes.layout import permutation
from ...graph.sizes import product
from ..rule import Builder, Decline, Shape, Size, Value

RESHAPING = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
COMBINING = {"add": "Add", "mul": "Mul", "min": "Min", "max": "Max"}
"""The operator for each `reduction` of a scatter."""


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "iub"


def extreme(dtype: DType, largest: bool) -> Any:
    """The value that no other of this type passes."""
    if dtype.kind == "b":
        return np.array(largest)
    if is_float(dtype):
        return np.array(np.inf if largest else -np.inf, dtype)
    return np.array(np.iinfo(dtype).max if largest else np.iinfo(dtype).min, dtype)


def full(op: Builder, shape: Sequence[Size], value: Any, dtype: Any = None) -> Value:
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


def indexed_axes(indices: Value) -> int:
    if not isinstance(depth := indices.shape[-1], int):
        raise Decline("the number of indexed axes is not fixed")
    return depth


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def transposed(op: Builder, x: Value, perm: Sequence[int]) -> Value:
    if inner := x.made_by("Transpose"):
        x, perm = inner.inputs[0], [permutation(inner)[axis] for axis in perm]
    return x if list(perm) == sorted(perm) else op.Transpose(x, perm=perm)


def with_ones_as(op: Builder, x: Value, shape: Sequence[Size]) -> Value:
    """Adds and drops axes of length 1, which needs no size at run time."""
    if op.same_shape(x.shape, shape):
        return x
    if not op.same_shape(without_ones(x.shape), without_ones(tuple(shape))):
        return op.reshape(x, shape)
    dropped, added, axis = [], [], 0
    for position, size in enumerate(shape):
        while size != 1 and x.shape[axis] == 1:
            dropped.append(axis)
            axis += 1
        if size == 1 and x.shape[axis : axis + 1] != (1,):
            added.append(position)
        else:
            axis += 1
    dropped += range(axis, x.rank)
    x = op.Squeeze(x, dropped) if dropped else x
    return op.Unsqueeze(x, added) if added else x
