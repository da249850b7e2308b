"""Slices, gathers and scatters on padded rows. Padding must neither index out of range nor be written anywhere."""

from __future__ import annotations

import numpy as np

from .....graph.shapes.layout import ints_in, pad_amounts, sizes_in, slice_runs
from ....rule import Decline, Node, Size, Value
from ...blocks import extended, from_start, indexed_axes, positions
from .rows import Handler, Rows


def _slice(node: Node, rows: Rows) -> Value:
    op, x, result = rows.op, node.inputs[0], node.outputs[0]
    sliced = rows.padded(x)
    for place, (axis, run) in enumerate(slice_runs(node).items()):
        start, end = (sizes_in(operand)[place] for operand in node.inputs[1:3])
        length, kept = x.shape[axis], result.shape[axis]
        if axis not in rows.axes(x) and axis not in rows.axes(result):
            step = ints_in(node.inputs[4])[place] if node.input(4) else 1
            sliced = op.Slice(sliced, *(op.Gather(operand, [place]) for operand in node.inputs[1:3]), [axis], [step])
        elif run.step != 1 or op.data_dependent(start) or not op.at_most(0, start):
            raise Decline("the slice does not keep the real rows in front")
        elif axis in rows.axes(result) or (not rows.involves(kept) and op.at_most(start + kept, length)):
            sliced = op.slice(rows.resized(sliced, axis, start + rows.full_size(kept)), axis, start)
        elif op.at_most(0, end) and rows.axes(x) == [axis]:
            # The result has a count of its own, which is then the next to be removed.
            stop_at = op.Min(op.Gather(op.cast(node.inputs[2], np.int64), place), rows.real_size(length))
            sliced = op.slice(sliced, axis, start, stop_at)
        else:
            raise Decline("the slice ends relative to the count")
    return sliced


def _concat(node: Node, rows: Rows) -> Value:
    op, result = rows.op, node.outputs[0]
    axis = node.attrs["axis"] % result.rank
    parts = [rows.fitted(x, [*result.shape[:axis], x.shape[axis], *result.shape[axis + 1 :]]) for x in node.inputs]
    joined = op.Concat(*parts, axis=axis)
    length = rows.full_size(result.shape[axis])
    if not any(axis in rows.axes(x) for x in node.inputs[:-1]):
        return joined
    # Each position skips the padding of the parts that end before it.
    end = op.constant(0)
    source = place = positions(op, length)
    for x, part in zip(node.inputs[:-1], parts, strict=False):
        real = rows.real_size(x.shape[axis])
        end = op.Add(end, real)
        source = op.Add(source, op.Where(op.GreaterOrEqual(place, end), op.Sub(part.shape[axis], real), 0))
    return op.Gather(joined, op.Min(source, joined.shape[axis] - 1), axis=axis)


def _pad(node: Node, rows: Rows) -> Value:
    """Only constant padding at the end of the axes that have the count, as in `F.pad(x, (0, 100 - len(x)))`."""
    x, result = node.inputs[0], node.outputs[0]
    fill = node.inputs[2].fill if node.input(2) else 0
    if node.attrs.get("mode", "constant") != "constant" or fill is None:
        raise Decline("the padding is not a constant")
    padded, amounts = rows.filled(x, fill), pad_amounts(node)
    for axis in {*rows.axes(x), *rows.axes(result)}:
        if amounts[axis][0] != 0:
            raise Decline("the padding moves the real rows")
        padded, amounts[axis] = rows.resized(padded, axis, rows.full_size(result.shape[axis]), fill), (0, 0)
    if any(rows.involves(amount) for pair in amounts for amount in pair):
        raise Decline("another axis is padded by the count")
    return rows.op.Pad(padded, [pair[side] for side in (0, 1) for pair in amounts], fill)


def _readable(rows: Rows, table: Value, axes: range, indices: Value) -> Value:
    """The table, with a row for padded indices to read even when it is empty."""
    op, result = rows.op, rows.padded(table)
    for axis in axes:
        length = result.shape[axis]
        covered = any(op.at_most(size, length) for size in rows.padded(indices).shape if op.bounds(size)[0] < 1)
        if rows.is_padded(indices) and not op.at_most(1, length) and not covered:
            result = extended(op, result, axis, 1)
    return result


def _positive(rows: Rows, indices: Value, length: Size) -> Value:
    return from_start(rows.op, rows.padded(indices), rows.real_size(length))


def _gather(node: Node, rows: Rows) -> Value:
    table, indices = node.inputs
    axis = node.attrs.get("axis", 0) % table.rank
    if node.op == "GatherElements":
        others = [other for other in range(table.rank) if other != axis]
        if any(table.shape[a] != indices.shape[a] for a in others if a in rows.axes(table) + rows.axes(indices)):
            raise Decline("the indices cover a part of the rows")
    safe = rows.filled(indices, 0, stand_in=_positive(rows, indices, table.shape[axis]))
    return rows.op.call(node.op, _readable(rows, table, range(axis, axis + 1), indices), safe, axis=axis)


def _coordinates(rows: Rows, table: Value, indices: Value) -> Value:
    op, depth = rows.op, indexed_axes(indices)
    lengths = op.Concat(*(op.Unsqueeze(rows.real_size(size), [0]) for size in table.shape[:depth]), axis=0)
    return from_start(op, rows.padded(indices), lengths)


def _gather_nd(node: Node, rows: Rows) -> Value:
    table, indices = node.inputs
    if node.attrs.get("batch_dims"):
        raise Decline("the indices are batched")
    safe = rows.filled(indices, 0, stand_in=_coordinates(rows, table, indices))
    return rows.op.GatherND(_readable(rows, table, range(indexed_axes(indices)), indices), safe)


def _scatter(node: Node, rows: Rows) -> Value:
    """The padding is sent to a spare row, which is then cut off."""
    op, (data, indices, updates) = rows.op, node.inputs
    if node.op == "ScatterND":
        axis, targets = 0, _coordinates(rows, data, indices)
        depth = indexed_axes(indices)
        shape = (*indices.shape[:-1], *data.shape[depth:])
    else:
        axis = node.attrs.get("axis", 0) % data.rank
        targets, depth, shape = _positive(rows, indices, data.shape[axis]), 1, indices.shape
        if any(data.shape[other] != shape[other] for other in rows.axes(indices) if other != axis):
            raise Decline("the indices cover a part of the rows")
    if rows.is_padded(updates) and not rows.is_padded(indices) and not rows.is_padded(data):
        raise Decline("the indices do not have the updates' count")
    values, whole = rows.fitted(updates, shape), rows.padded(data)
    if not rows.is_padded(indices):
        return op.call(node.op, whole, targets, values, **node.attrs)
    if not all(op.at_most(1, size) for size in whole.shape[1:depth]):
        raise Decline("the data may be empty")
    length = whole.shape[axis]
    spare = op.Mul(op.size(length), [1, *[0] * (depth - 1)])
    written = op.call(
        node.op, extended(op, whole, axis, 1), rows.filled(indices, spare, stand_in=targets), values, **node.attrs
    )
    return op.slice(written, axis, 0, length)


HANDLERS: dict[str, Handler] = {
    "Concat": _concat,
    "Gather": _gather,
    "GatherElements": _gather,
    "GatherND": _gather_nd,
    "Pad": _pad,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
    "Slice": _slice,
}
