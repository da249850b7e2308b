"""Recognises index tensors that only count: `offset + stride * position` along each axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....graph.arrays import Array
from ....graph.shapes.layout import permutation, slice_runs
from ....graph.sizes import follows_profile
from ...rule import Node, Size, Value
from ..blocks import RESHAPING, without_ones

_DEEPEST = 16


@dataclass(frozen=True)
class Ramp:
    offset: Size
    strides: tuple[int, ...]
    """One for each axis of the tensor; 0 where the axis has length 1."""


def columns(indices: Value) -> list[Ramp] | None:
    """A ramp for each coordinate in the last axis of ScatterND's indices."""
    concat = indices.made_by("Concat")
    if (known := _known(indices)) is not None:
        found = [_ramp_in(known[..., column]) for column in range(known.shape[-1])]
    elif concat and concat.attrs["axis"] % indices.rank == indices.rank - 1:
        parts = [columns(part) for part in concat.inputs]
        return [column for part in parts for column in part or ()] if all(parts) else None
    elif isinstance(depth := indices.shape[-1], int) and (whole := ramp(indices)):
        found = [Ramp(whole.offset + whole.strides[-1] * column, whole.strides[:-1]) for column in range(depth)]
    else:
        return None
    ramps = [column for column in found if column]
    return ramps if len(ramps) == len(found) else None


def ramp(value: Value, depth: int = 0) -> Ramp | None:
    if value.dtype not in (np.int64, np.int32) or depth > _DEEPEST:
        return None
    if (known := _known(value)) is not None:
        return _ramp_in(known)
    node = value.producer
    found = _made_by(node, depth + 1) if node and not node.domain else None
    if found is None:
        return None
    return Ramp(found.offset, tuple(0 if n == 1 else step for n, step in zip(value.shape, found.strides, strict=True)))


def _known(value: Value) -> Array | None:
    if value.const is not None or not value.sizes or not all(map(follows_profile, value.sizes)):
        return value.const
    return np.array(value.sizes, object).reshape([size for size in value.shape if isinstance(size, int)])


def _ramp_in(array: Array) -> Ramp | None:
    if not array.size:
        return Ramp(0, (0,) * array.ndim)
    strides = []
    for axis in range(array.ndim):
        steps = np.diff(array, axis=axis)
        stride = steps.flat[0] if steps.size else 0
        if not isinstance(stride, (int, np.integer)) or (steps != stride).any():
            return None
        strides.append(int(stride))
    first = array.flat[0]
    return Ramp(int(first) if isinstance(first, np.integer) else first, tuple(strides))


def _made_by(node: Node, depth: int) -> Ramp | None:
    shape = node.outputs[0].shape
    if node.op == "ConstantOfShape":
        return Ramp(int(node.outputs[0].fill), (0,) * len(shape))
    if node.op == "Range":
        start, step = node.inputs[0].sizes, node.inputs[2].ints
        return Ramp(start[0], step) if start and step else None
    if node.op in ("Add", "Sub", "Mul"):
        a, b = (_broadcast(value, node, depth) for value in node.inputs)
        return _combined(node.op, a, b) if a and b else None
    if node.op in ("Expand", "Cast", "Identity"):
        return _broadcast(node.inputs[0], node, depth)
    if node.op not in (*RESHAPING, "Slice", "Transpose") or (inner := ramp(x := node.inputs[0], depth)) is None:
        return None
    if node.op == "Transpose":
        return Ramp(inner.offset, tuple(inner.strides[axis] for axis in permutation(node)))
    if node.op == "Slice":
        runs = slice_runs(node)
        strides = tuple(stride * (runs[axis].step if axis in runs else 1) for axis, stride in enumerate(inner.strides))
        return Ramp(inner.offset + sum(run.start * inner.strides[axis] for axis, run in runs.items()), strides)
    if not node.body.region.same_shape(without_ones(x.shape), without_ones(shape)):
        return None
    kept = iter(stride for size, stride in zip(x.shape, inner.strides, strict=True) if size != 1)
    return Ramp(inner.offset, tuple(0 if size == 1 else next(kept) for size in shape))


def _broadcast(value: Value, user: Node, depth: int) -> Ramp | None:
    inner, shape = ramp(value, depth), user.outputs[0].shape
    if inner is None:
        return None
    pairs = zip(value.shape[::-1], shape[::-1], inner.strides[::-1], strict=False)
    if any(stride and not user.body.region.equal(own, size) for own, size, stride in pairs):
        return None
    return Ramp(inner.offset, (0,) * (len(shape) - value.rank) + inner.strides)


def _combined(operator: str, a: Ramp, b: Ramp) -> Ramp | None:
    if operator == "Mul":
        a, b = (b, a) if any(b.strides) else (a, b)
        scale = b.offset
        if any(b.strides) or not isinstance(scale, int):
            return None
        return Ramp(a.offset * scale, tuple(stride * scale for stride in a.strides))
    sign = 1 if operator == "Add" else -1
    return Ramp(a.offset + b.offset * sign, tuple(x + y * sign for x, y in zip(a.strides, b.strides, strict=True)))
