from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np

from ....graph.shapes.layout import pad_amounts
from ...rule import Builder, Decline, Node, Replacement, Shape, Size, Value, rule
from ..blocks import RESHAPING, transposed, with_ones_as, without_ones
from .batching import Batcher, Shift, ShiftedAxis, steady
from .flatten_concats import is_inner

FEWEST = 3
MEMORY_BUDGET = 256 << 20
"""Bytes of one batched tensor at the profile's largest size, should TensorRT write it out."""


@dataclass(frozen=True)
class Plane:
    """One input of the Concat: `core`, with `scalar` before and after it along some axes."""

    core: Value
    scalar: Any = None
    befores: dict[int, Size] = field(default_factory=dict)
    """By axis, which is given as how many axes that are longer than 1 follow it."""


@rule("Concat", phase="finish")
def batch_shifted_slices(node: Node, op: Builder) -> Replacement:
    """Computes a loop over shifted slices, as in a stereo or optical flow cost volume, for all shifts at once.

    Each pass of the loop is a kernel of its own. Where the passes differ only in where they slice one axis, or two
    neighbouring ones, a Gather lays the shifts along a new axis and the body runs once. The body may hold element-wise
    operators, and reductions, reshapes and Concats of the axes before the shifted ones. The shifts are taken in groups
    of at most 256 MB.

        Concat(pad(mean(a[..., d:] * b[..., :-d])) for d in ...)  ->  Where(inside, mean(a * Gather(b)), 0)
    """
    axis = node.attrs["axis"] % node.outputs[0].rank
    if len(node.inputs) < FEWEST or node.outputs[0].dtype.kind != "f" or is_inner(node.outputs[0], axis):
        return None
    if op.data_dependent(node.outputs[0]):
        return None
    parts: list[Value] = []
    for is_plane, group in groupby(node.inputs, lambda part: part.shape[axis] == 1 and part.fill is None):
        alike = list(group)
        parts += _batched(op, alike, axis) if is_plane and len(alike) >= FEWEST else alike
    return None if len(parts) == len(node.inputs) else op.Concat(*parts, axis=axis)


def _batched(op: Builder, parts: list[Value], axis: int) -> list[Value]:
    # The first pass is often written apart from the loop, and may differ from the others.
    for skipped in (0, 1):
        try:
            return [*parts[:skipped], *_in_groups(op, parts[skipped:], axis)]
        except Decline:
            continue
    return parts


def _in_groups(op: Builder, parts: list[Value], axis: int) -> list[Value]:
    whole, peak = _batch(op, parts, axis)
    if peak <= MEMORY_BUDGET:
        return [whole]
    size = MEMORY_BUDGET * len(parts) // peak
    if size < FEWEST:
        raise Decline("even a few shifts at once would take too much memory")
    groups = [parts[start : start + size] for start in range(0, len(parts), size)]
    return [part for group in groups for part in (group if len(group) < FEWEST else _batch(op, group, axis)[:1])]


def _batch(op: Builder, parts: Sequence[Value], axis: int) -> tuple[Value, int]:
    """The parts as one tensor, and the bytes of the largest tensor on the way."""
    planes = [_plane(part) for part in parts]
    try:
        return _batch_along(op, planes, parts[0].shape, axis, 1)
    except Decline:
        # Patches that are only cut out and joined, as `unfold` does, are one kernel as they are.
        if not any(plane.core.producer and not plane.core.made_by("Slice") for plane in planes):
            raise
        return _batch_along(op, planes, parts[0].shape, axis, 2)


def _batch_along(op: Builder, planes: Sequence[Plane], shape: Shape, axis: int, count: int) -> tuple[Value, int]:
    """The same, with this many shifted axes. `shape` is a part's."""
    cores, scalars = [plane.core for plane in planes], {plane.scalar for plane in planes if plane.befores}
    rank, lengths = cores[0].rank, without_ones(shape)
    if len(planes) < FEWEST or len(scalars) > 1 or any(core.rank != rank for core in cores) or rank < count:
        raise Decline("the parts are not alike")
    varying = [a for a in range(rank) if not all(op.equal(core.shape[a], cores[0].shape[a]) for core in cores)]
    along = min([*varying, rank - count])
    place = len(without_ones(cores[0].shape[:along]))
    widths = {len(lengths) - 1 - index: width for index, width in enumerate(lengths) if place <= index < place + count}
    if len(widths) < count or any(a >= along + count for a in varying):
        raise Decline("the parts differ along other axes")
    full = [*cores[0].shape[:along], *widths.values(), *cores[0].shape[along + count :]]
    if not op.same_shape(without_ones(tuple(full)), lengths) or any(plane.befores.keys() - widths for plane in planes):
        raise Decline("the parts are padded along another axis")
    shifted = [
        ShiftedAxis([Shift(p.befores.get(key, 0), p.core.shape[a]) for p in planes], width, op.Range(0, width, 1))
        for a, (key, width) in enumerate(widths.items(), along)
    ]
    batcher = Batcher(op, shifted, rank - along)
    result = batcher.batch(tuple(cores))
    if not batcher.shifts_something:
        raise Decline("nothing is shifted")
    result = op.Expand(result, [*full[:along], len(planes), *full[along:]])
    if scalars:
        insides = (batcher.spread(_inside(op, each), index, batcher.depth) for index, each in enumerate(shifted))
        result = op.Where(reduce(op.And, insides), result, scalars.pop())
    others = [a for a in range(result.rank) if a != along]
    longer = [a for a in others if result.shape[a] != 1][: len(without_ones(shape[:axis]))]
    split = others.index(longer[-1]) + 1 if longer else 0
    result = transposed(op, result, [*others[:split], along, *others[split:]])
    return with_ones_as(op, result, [*shape[:axis], len(planes), *shape[axis + 1 :]]), batcher.peak_bytes


def _inside(op: Builder, axis: ShiftedAxis) -> Value:
    """For each shift and position, whether the core covers it."""
    margins = []
    for shift in axis.shifts:
        before, after = (steady(op, size, shift) for size in (shift.before, axis.width - shift.before - shift.count))
        if not op.equal(op.maximum(axis.width - before - after, 0), shift.count):
            raise Decline("the padding is not constant")
        margins.append((before, after))
    befores, afters = np.array(margins).T[:, :, None]
    inside = op.GreaterOrEqual(axis.positions, befores)
    return op.And(inside, op.Less(op.Add(axis.positions, afters), axis.width)) if afters.any() else inside


def _plane(part: Value) -> Plane:
    """An assignment to a block pads one axis inside another."""
    outer = _unpadded(part)
    inner = _unpadded(outer.core)
    if inner.befores and inner.scalar == outer.scalar and outer.befores.keys().isdisjoint(inner.befores):
        return Plane(inner.core, inner.scalar, outer.befores | inner.befores)
    return outer


def _unpadded(part: Value) -> Plane:
    value = _before_ones(part)
    node = value.made_by("Concat", "Pad")

    def key(axis: int) -> int:
        return len(without_ones(value.shape[axis + 1 :]))

    if node and node.op == "Pad" and node.attrs.get("mode", "constant") == "constant":
        amounts = {axis: pair for axis, pair in enumerate(pad_amounts(node)) if pair != (0, 0)}
        scalar = node.inputs[2].fill if node.input(2) else value.dtype.type(0)
        befores = {key(axis): before for axis, (before, _) in amounts.items()}
        only_adds = all(node.body.region.at_most(0, n) for pair in amounts.values() for n in pair)
        if 0 < len(amounts) == len(befores) and scalar is not None and only_adds:
            return Plane(_before_ones(node.inputs[0]), scalar, befores)
    elif node and node.op == "Concat":
        axis, fills = node.attrs["axis"] % value.rank, [part.fill for part in node.inputs]
        scalars = {scalar for scalar in fills if scalar is not None}
        if len(scalars) == 1 and len(cores := [index for index, scalar in enumerate(fills) if scalar is None]) == 1:
            before = sum(part.shape[axis] for part in node.inputs[: cores[0]])
            return Plane(_before_ones(node.inputs[cores[0]]), scalars.pop(), {key(axis): before})
    return Plane(value)


def _before_ones(value: Value) -> Value:
    while (node := value.made_by(*RESHAPING)) and without_ones(node.inputs[0].shape) == without_ones(value.shape):
        value = node.inputs[0]
    return value
