from __future__ import annotations

import numpy as np

from ....graph.sizes import product
from ...rule import Builder, Node, Replacement, Value, rule
from ..blocks import any_true, extended, flat, positions, starts_of_runs
from .nonzero import where_true
from .sorting import sort_order

_UNROLLED_COLUMNS = 4


@rule("Unique", only_if_rejected=True)
def unique(node: Node, op: Builder) -> Replacement:
    """Finds the distinct values or slices, with their first positions, the inverse map and the counts.

    TensorRT has no Unique. After a stable sort, each distinct value is the start of a run.

        Unique(x)  ->  Gather(sorted, NonZero(sorted != previous))
    """
    x = node.inputs[0]
    x, axis = (x, node.attrs["axis"] % x.rank) if "axis" in node.attrs else (flat(op, x), 0)
    length, others = x.shape[axis], [other for other in range(x.rank) if other != axis]
    columns = op.reshape(op.Transpose(x, perm=[*others, axis]), [product(x.shape[other] for other in others), length])
    order = _lexical_order(op, columns)
    begins = any_true(op, starts_of_runs(op, op.Gather(columns, order, axis=1)), [0])
    starts = where_true(op, begins)
    first = op.Gather(order, starts)
    counts = op.Sub(op.slice(extended(op, starts, 0, 1, 0), 0, 1), starts)
    # The last run has no next start. It was given 0, and ends at the length.
    counts = op.Where(op.Greater(counts, 0), counts, op.Add(counts, length))
    inverse = op.ScatterElements(order, order, op.cast(op.Sub(op.CumSum(op.cast(begins, np.int32), 0), 1), np.int64))
    if not node.attrs.get("sorted", 1):
        by_first = sort_order(op, first)
        inverse = op.Gather(op.ScatterElements(by_first, by_first, positions(op, first.shape[0])), inverse)
        first, counts = op.Gather(first, by_first), op.Gather(counts, by_first)
    return [op.Gather(x, first, axis=axis), first, inverse, counts]


def _lexical_order(op: Builder, columns: Value) -> Value:
    """Sorts by each key in turn, the least significant first."""
    count, length = columns.shape

    def refine(op: Builder, key: Value | int, order: Value) -> Value:
        return op.Gather(order, sort_order(op, op.Gather(op.Gather(columns, key), order)))

    def step(op: Builder, done: Value, order: Value) -> tuple[None, list[Value], list[Value]]:
        return None, [refine(op, op.Sub(count - 1, done), order)], []

    if not isinstance(count, int) or not 0 < count <= _UNROLLED_COLUMNS:
        return op.loop(count, None, [positions(op, length)], step)[0]
    order = sort_order(op, op.Gather(columns, count - 1))
    for key in reversed(range(count - 1)):
        order = refine(op, key, order)
    return order
