"""Helpers for the operators that only relabel or reorder axes."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph.shapes.layout import permutation
from ...rule import Builder, Shape, Size, Value

RESHAPING = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")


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


def filled(op: Builder, scalar: object, shape: Sequence[Size]) -> Value:
    return op.Expand(op.constant(scalar), list(shape))
