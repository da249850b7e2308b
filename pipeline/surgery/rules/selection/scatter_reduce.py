from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ....graph.ir import DType
from ....graph.shapes.layout import ARITHMETIC, COMPARISONS
from ....graph.sizes import product
from ...rule import Builder, Node, Replacement, Size, Value, rule
from ..blocks import COMBINING, any_true, extended, extreme, flat, from_start, full, indexed_axes, inverse, positions
from .sorting import sort_order

DENSE_LIMIT = 1 << 20
"""Up to this many (slot, update, channel) triples, comparing them all is one small kernel."""
_REDUCE = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}
_LOOK_BACK = 6

Combine = Callable[[Builder, Value, int, Value, Value, str], Value]
"""Takes the data, how many of its axes a slot spans, each update's slot, the updates as rows, and the reduction."""


@rule("ScatterElements", "ScatterND", only_if_rejected=True)
def scatter_reduce(node: Node, op: Builder) -> Replacement:
    """Scatters that add, multiply or take an extreme, with no plugin and the same result on every run.

    The updates are sorted by their slot, and each run of one slot is combined pairwise in log(run) passes. Sums never
    mix slots, so a large or infinite value in one cannot spoil another. Small cases compare every slot with every
    update instead.

        ScatterND(data, index, updates, reduction="add")  ->  Add(data, Gather(run totals))
    """
    reduction = node.attrs.get("reduction", "none")
    if reduction == "none":
        return op.ScatterND(*node.inputs) if node.op == "ScatterND" and "reduction" in node.attrs else None
    return scatter_by_rows(op, node, _combine)


def scatter_by_rows(op: Builder, node: Node, combine: Combine) -> Value:
    """Any scatter that reduces, as one of whole rows into a table."""
    (data, indices, updates), reduction = node.inputs, node.attrs["reduction"]
    if data.dtype.kind == "b":
        data, updates = op.cast(data, np.int32), op.cast(updates, np.int32)
    if node.op == "ScatterND":
        result = _by_coordinates(op, data, indices, updates, reduction, combine)
    else:
        result = _along_axis(op, data, indices, updates, node.attrs.get("axis", 0) % data.rank, reduction, combine)
    return op.cast(result, node.inputs[0].dtype)


def _by_coordinates(
    op: Builder, data: Value, indices: Value, updates: Value, reduction: str, combine: Combine
) -> Value:
    depth = indexed_axes(indices)
    coordinates = [from_start(op, op.Gather(indices, axis, axis=-1), data.shape[axis]) for axis in range(depth)]
    return _scatter_rows(op, data, coordinates, updates, reduction, combine)


def _along_axis(
    op: Builder, data: Value, indices: Value, updates: Value, axis: int, reduction: str, combine: Combine
) -> Value:
    """Axes along which the index only repeats are channels: they move together, and are not sorted."""
    channels = [
        other
        for other in range(data.rank)
        if other != axis and op.equal(indices.shape[other], data.shape[other]) and _repeats(indices, other - data.rank)
        if op.at_most(1, data.shape[other])
    ]
    keyed = [other for other in range(data.rank) if other not in channels]
    for channel in reversed(channels):
        indices = op.Gather(indices, 0, axis=channel)
    coordinates = [
        from_start(op, indices, data.shape[axis]) if other == axis else _counting(op, indices, place)
        for place, other in enumerate(keyed)
    ]
    data, updates = (op.Transpose(x, perm=keyed + channels) for x in (data, updates))
    scattered = _scatter_rows(op, data, coordinates, updates, reduction, combine)
    return op.Transpose(scattered, perm=inverse(keyed + channels))


def _counting(op: Builder, like: Value, axis: int) -> Value:
    return op.reshape(positions(op, like.shape[axis]), [like.shape[axis], *[1] * (like.rank - axis - 1)])


def _repeats(x: Value, axis: int, depth: int = _LOOK_BACK) -> bool:
    """Whether x is the same all along an axis, which is counted from the end."""
    if x.rank < -axis or x.shape[axis] == 1:
        return True
    if x.const is not None:
        return x.const.size > 0 and bool((x.const == x.const.take([0], axis)).all())
    if node := x.made_by("Expand", "Tile"):
        return _repeats(node.inputs[0], axis, depth)
    node = x.made_by("Cast", "Where", *ARITHMETIC, *COMPARISONS)
    return node is not None and depth > 0 and all(_repeats(source, axis, depth - 1) for source in node.inputs)


def _scatter_rows(
    op: Builder, data: Value, coordinates: list[Value], updates: Value, reduction: str, combine: Combine
) -> Value:
    depth = len(coordinates)
    strides = (product(data.shape[axis + 1 : depth]) for axis in range(depth))
    slots = flat(op, reduce(op.Add, map(op.Mul, coordinates, strides)))
    rows = op.reshape(updates, [slots.shape[0], product(data.shape[depth:])])
    return combine(op, data, depth, slots, rows, reduction)


def _combine(op: Builder, data: Value, depth: int, slots: Value, rows: Value, reduction: str) -> Value:
    count = product(data.shape[:depth])
    small = op.bounds(count * product(rows.shape))[1] <= DENSE_LIMIT
    totals = (_dense_totals if small else _sorted_totals)(op, slots, rows, count, reduction)
    return op.call(COMBINING[reduction], data, op.reshape(totals, data.shape))


def _neutral(reduction: str, dtype: DType) -> Any:
    return extreme(dtype, reduction == "min") if reduction in ("max", "min") else np.array(reduction == "mul", dtype)


def _dense_totals(op: Builder, slots: Value, rows: Value, count: Size, reduction: str) -> Value:
    hits = op.Unsqueeze(op.Equal(op.Unsqueeze(positions(op, count), [1]), slots), [2])
    return op.call(_REDUCE[reduction], op.Where(hits, rows, _neutral(reduction, rows.dtype)), [1], keepdims=0)


def _sorted_totals(op: Builder, slots: Value, rows: Value, count: Size, reduction: str) -> Value:
    length = slots.shape[0]
    order = sort_order(op, slots)
    slots, place = op.Gather(slots, order), positions(op, length)

    def in_run(op: Builder, distance: Value) -> tuple[Value, Value]:
        """The position that far back, and whether it belongs to the same slot."""
        source = op.Max(op.Sub(place, distance), 0)
        return source, op.And(op.Equal(op.Gather(slots, source), slots), op.GreaterOrEqual(place, distance))

    def combine(op: Builder, _: Value, totals: Value, distance: Value) -> tuple[Value, list[Value], list[Value]]:
        source, same = in_run(op, distance)
        merged = op.Where(
            op.Unsqueeze(same, [1]), op.call(COMBINING[reduction], op.Gather(totals, source), totals), totals
        )
        doubled = op.Mul(distance, 2)
        return any_true(op, in_run(op, doubled)[1]), [merged, doubled], []

    totals = op.loop(None, op.constant(True), [op.Gather(rows, order), op.constant(1)], combine)[0]
    # Only the last of each run names its slot. The others go to a spare one.
    is_last = op.Not(op.Equal(slots, op.slice(extended(op, slots, 0, 1, -1), 0, 1)))
    nothing = op.Add(full(op, [count + 1], 0, np.int64), length)
    ends = op.slice(op.ScatterElements(nothing, op.Where(is_last, slots, count), place), 0, 0, count)
    return op.Gather(extended(op, totals, 0, 1, _neutral(reduction, rows.dtype)), ends)
