from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from ....graph.shapes.layout import pad_amounts
from ...rule import Builder, Decline, Node, Replacement, Size, Value, rule
from ..blocks import RESHAPING, transposed, with_ones_as, without_ones
from .batching import Batcher, Shift, steady
from .flatten_concats import is_inner

FEWEST = 3
MEMORY_BUDGET = 256 << 20
"""Bytes of one batched tensor at the profile's largest size, should TensorRT write it out."""


@dataclass(frozen=True)
class Plane:
    """One input of the Concat: `core`, with `scalar` before and after it along one axis."""

    core: Value
    before: Size = 0
    scalar: Any = None
    axis: int | None = None
    """Counting only the axes that are longer than 1."""


@rule("Concat", phase="finish")
def batch_shifted_slices(node: Node, op: Builder) -> Replacement:
    """Computes a loop over shifted slices, such as a stereo cost volume, for all shifts at once.

    Each pass of the loop is a kernel of its own. Where the passes differ only in where they slice one axis, a Gather
    lays the shifts along a new axis and the body runs once. The body may hold element-wise operators, and reductions,
    reshapes and Concats of the axes before the shifted one. The shifts are taken in groups of at most 256 MB.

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
    planes, shape = [_plane(part) for part in parts], parts[0].shape
    cores = [plane.core for plane in planes]
    padded = {(plane.axis, plane.scalar) for plane in planes if plane.axis is not None}
    if len(parts) < FEWEST or len(padded) > 1 or len({core.rank for core in cores}) > 1 or not cores[0].rank:
        raise Decline("the parts are not alike")
    varying = [a for a in range(cores[0].rank) if not all(op.equal(c.shape[a], cores[0].shape[a]) for c in cores)]
    along = varying[0] if varying else cores[0].rank - 1
    place = len(without_ones(cores[0].shape[:along]))
    if len(varying) > 1 or any(position != place for position, _ in padded) or place >= len(without_ones(shape)):
        raise Decline("the parts differ along more than one axis")
    width, full = without_ones(shape)[place], list(cores[0].shape)
    full[along] = width
    if not op.same_shape(without_ones(tuple(full)), without_ones(shape)):
        raise Decline("the parts are padded along another axis")
    batcher = Batcher(op, [Shift(plane.before, plane.core.shape[along]) for plane in planes], width, len(full) - along)
    result = batcher.batch(tuple(cores))
    if not batcher.shifts_something:
        raise Decline("nothing is shifted")
    result = op.Expand(result, [*full[:along], len(parts), *full[along:]])
    if padded:
        result = op.Where(_inside(op, batcher), result, padded.pop()[1])
    others = [a for a in range(result.rank) if a != along]
    longer = [a for a in others if result.shape[a] != 1][: len(without_ones(shape[:axis]))]
    split = others.index(longer[-1]) + 1 if longer else 0
    result = transposed(op, result, [*others[:split], along, *others[split:]])
    return with_ones_as(op, result, [*shape[:axis], len(parts), *shape[axis + 1 :]]), batcher.peak_bytes


def _inside(op: Builder, batcher: Batcher) -> Value:
    """For each shift and position, whether the core covers it."""
    margins = []
    for shift in batcher.shifts:
        before, after = (steady(op, size, shift) for size in (shift.before, batcher.width - shift.before - shift.count))
        if not op.equal(op.maximum(batcher.width - before - after, 0), shift.count):
            raise Decline("the padding is not constant")
        margins.append((before, after))
    befores, afters = np.array(margins).T[:, :, None]
    inside = op.GreaterOrEqual(batcher.positions, befores)
    if afters.any():
        inside = op.And(inside, op.Less(op.Add(batcher.positions, afters), batcher.width))
    return op.Unsqueeze(inside, list(range(2, 1 + batcher.depth))) if batcher.depth > 1 else inside


def _plane(part: Value) -> Plane:
    value = _before_ones(part)
    node = value.made_by("Concat", "Pad")
    if node and node.op == "Pad" and node.attrs.get("mode", "constant") == "constant":
        amounts = [(axis, pair) for axis, pair in enumerate(pad_amounts(node)) if pair != (0, 0)]
        scalar = node.inputs[2].fill if node.input(2) else value.dtype.type(0)
        if len(amounts) == 1 and scalar is not None and all(node.body.region.at_most(0, n) for n in amounts[0][1]):
            axis, (before, _) = amounts[0]
            return Plane(_before_ones(node.inputs[0]), before, scalar, len(without_ones(value.shape[:axis])))
    elif node and node.op == "Concat":
        axis, fills = node.attrs["axis"] % value.rank, [part.fill for part in node.inputs]
        scalars = {scalar for scalar in fills if scalar is not None}
        if len(scalars) == 1 and len(cores := [index for index, scalar in enumerate(fills) if scalar is None]) == 1:
            before = sum(part.shape[axis] for part in node.inputs[: cores[0]])
            core = _before_ones(node.inputs[cores[0]])
            return Plane(core, before, scalars.pop(), len(without_ones(value.shape[:axis])))
    return Plane(value)


def _before_ones(value: Value) -> Value:
    while (node := value.made_by(*RESHAPING)) and without_ones(node.inputs[0].shape) == without_ones(value.shape):
        value = node.inputs[0]
    return value
