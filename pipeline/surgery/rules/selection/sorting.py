"""A stable sort of any length, for rules to build on: `sort_order`."""

from __future__ import annotations

import numpy as np

from ....graph.sizes import product
from ...capabilities import MAX_TOP_K
from ...rule import Builder, Size, Value
from ..blocks import count_true, extended, extreme, full, is_float, positions, starts_of_runs

ANY_TIE_ORDER = "any-tie-order"
"""Marks a TopK whose users do not mind how it orders equal values."""

_POWERS = 1 << np.arange(30, dtype=np.int64)
_STEPS = [(1 << step, step == stage) for stage in range(len(_POWERS)) for step in range(stage, -1, -1)]
"""A bitonic network: how far each step compares, and whether it mirrors its blocks instead of shifting them."""


def sort_order(op: Builder, keys: Value, descending: bool = False) -> Value:
    """The int64 indices that sort the last axis. Equal keys keep their order, and NaN is the largest, as in PyTorch.

    Up to 3840 keys it takes two TopK. Past that it is a Loop of about log²(n) / 2 passes, in memory linear in n.
    """
    length = keys.shape[-1]
    rows = op.reshape(keys, [product(keys.shape[:-1]), length])
    if rows.dtype.kind == "b" or (rows.dtype.kind in "iu" and rows.dtype.itemsize < 4):
        rows = op.cast(rows, np.int32)
    if spare := _spare_keys(op, length):
        rows = extended(op, rows, 1, spare, extreme(rows.dtype, not descending))
    width = rows.shape[1]
    rows, tags = _tagged(op, rows, length, descending)
    sort = _by_top_k if op.bounds(width)[1] <= MAX_TOP_K else _by_network
    order = op.Mod(op.cast(sort(op, rows, tags, descending), np.int64), width)
    order = op.reshape(op.slice(order, 1, 0, length) if spare else order, keys.shape)
    return op.assume(order, bounds=(0, op.maximum(length - 1, 0)))


def sort_order_along(op: Builder, keys: Value, axis: int, descending: bool = False) -> Value:
    swap = list(range(keys.rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    return op.Transpose(sort_order(op, op.Transpose(keys, perm=swap), descending), perm=swap)


def ranks(op: Builder, scores: Value) -> Value:
    """The int32 place of each float score along the last axis, the largest first and equal ones in their order.

    Up to twice as many as a TopK takes need no Loop: each half is sorted, and searched for the scores of the other.
    """
    length, axis = scores.shape[-1], scores.rank - 1
    if not MAX_TOP_K < op.bounds(length)[1] <= 2 * MAX_TOP_K:
        return _places(op, sort_order(op, scores, descending=True))
    half = (op.upper(length) + 1) // 2
    keys = extended(op, op.Where(op.IsNaN(scores), np.inf, scores), axis, 2 * half - length, -np.inf)
    halves = [op.slice(keys, axis, start, start + half) for start in (0, half)]
    orders = [sort_order(op, part, descending=True) for part in halves]
    first, second = (op.GatherElements(part, order, axis=axis) for part, order in zip(halves, orders, strict=True))
    ahead = [_count_ahead(op, second, halves[0], "Greater"), _count_ahead(op, first, halves[1], "GreaterOrEqual")]
    places = (op.Add(_places(op, order), others) for order, others in zip(orders, ahead, strict=True))
    return op.slice(op.Concat(*places, axis=axis), axis, 0, length)


def _places(op: Builder, order: Value) -> Value:
    order = op.cast(order, np.int32)
    counting = op.Expand(positions(op, order.shape[-1], np.int32), list(order.shape))
    return op.ScatterElements(order, order, counting, axis=order.rank - 1)


def _count_ahead(op: Builder, descending: Value, keys: Value, comparison: str) -> Value:
    """How many of the sorted values compare so with each key, by a binary search."""
    length, found = op.upper(descending.shape[-1]), full(op, keys.shape, 0, np.int32)
    for power in reversed(range(length.bit_length())):
        more = op.Min(op.Add(found, 1 << power), length)
        last = op.GatherElements(descending, op.Sub(more, 1), axis=keys.rank - 1)
        found = op.Where(op.call(comparison, last, keys), more, found)
    return found


def _spare_keys(op: Builder, length: Size) -> Size:
    """How many keys to add, which sort last: TopK needs at least one, and a constant number inside a Loop."""
    shortest, longest = op.bounds(length)
    if op.body.owner and longest <= MAX_TOP_K:
        return max(int(longest), 1) - length
    return int(shortest < 1)


def top_k(op: Builder, x: Value, k: Size, largest: bool) -> list[Value]:
    """A TopK on the last axis that stays as it is."""
    outputs = op.multi("TopK", 2, x, [k], axis=x.rank - 1, largest=int(largest))
    op.nodes[-1].marks.add(ANY_TIE_ORDER)
    return outputs


def _tagged(op: Builder, rows: Value, length: Size, descending: bool) -> tuple[Value, Value]:
    """Keys with no NaN, and distinct tags that decide between equal keys. Modulo the width, a tag is the position."""
    width = rows.shape[1]
    place = positions(op, width, np.int32)
    if not is_float(rows.dtype):
        return rows, op.Expand(place, list(rows.shape))
    missing = op.IsNaN(rows)
    later = op.Or(op.Not(missing) if descending else missing, op.GreaterOrEqual(place, length))
    return op.Where(missing, np.inf, rows), op.Where(later, op.Add(place, width), place)


def _by_top_k(op: Builder, rows: Value, tags: Value, descending: bool) -> Value:
    """TensorRT orders ties as it likes, so a second TopK orders each run of equal keys by tag."""
    width = rows.shape[1]
    ordered, indices = top_k(op, rows, width, descending)
    run = op.CumSum(op.cast(starts_of_runs(op, ordered), np.int32), 1)
    return top_k(op, op.Add(op.Mul(run, 2 * width), op.GatherElements(tags, indices, axis=1)), width, False)[0]


def _by_network(op: Builder, rows: Value, tags: Value, descending: bool) -> Value:
    """Every comparison puts the earlier key at the lower position, so pairs that reach past the end are skipped."""
    place = positions(op, rows.shape[1], np.int32)
    width = op.cast(op.size(rows.shape[1]), np.int32)
    stages = op.cast(count_true(op, op.Less(_POWERS, op.size(rows.shape[1]))), np.int64)
    distances, mirrors = (op.constant(column, np.int32) for column in zip(*_STEPS, strict=True))

    def compare(op: Builder, step: Value, keys: Value, tags: Value) -> tuple[None, list[Value], list[Value]]:
        distance = op.Gather(distances, step)
        block = op.Mul(distance, 2)
        within = op.Mod(place, block)
        is_lower = op.Less(within, distance)
        shifted = op.Where(is_lower, distance, op.Neg(distance))
        mirrored = op.Sub(op.Sub(block, 1), op.Mul(within, 2))
        partner = op.Add(place, op.Where(op.Equal(op.Gather(mirrors, step), 1), mirrored, shifted))
        partner = op.Where(op.Less(partner, width), partner, place)
        other_keys, other_tags = op.Gather(keys, partner, axis=1), op.Gather(tags, partner, axis=1)
        comes_first = op.Or(
            op.call("Greater" if descending else "Less", other_keys, keys),
            op.And(op.Equal(other_keys, keys), op.Less(other_tags, tags)),
        )
        stays = op.Xor(comes_first, is_lower)
        return None, [op.Where(stays, keys, other_keys), op.Where(stays, tags, other_tags)], []

    return op.loop(op.Div(op.Mul(stages, op.Add(stages, 1)), 2), None, [rows, tags], compare)[1]
