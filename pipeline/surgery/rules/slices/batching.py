"""Turns several computations that differ only in where they slice a tensor into a single one with an axis more."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ....graph.prover import Prover
from ....graph.shapes.layout import ARITHMETIC, REDUCTIONS, UNARY, reduced_axes, slice_runs
from ....graph.sizes import product
from ...capabilities import MAX_RANK
from ...rule import Builder, Decline, Node, Size, Value
from ..blocks import RESHAPING

_MOST_NODES = 64


@dataclass(frozen=True)
class Shift:
    """One computation gives `count` elements of a shifted axis, which go to `before` and onwards."""

    before: Size
    count: Size


def steady(op: Builder, size: Size, shift: Shift) -> int:
    """The size as a constant, leaving aside the input sizes at which this shift is empty."""
    settled = Prover(op.region.is_less(0, shift.count)).settle(size)
    if not isinstance(settled, int):
        raise Decline("a shift is not constant")
    return settled


@dataclass(frozen=True)
class ShiftedAxis:
    shifts: Sequence[Shift]
    """One for each computation."""
    width: Size
    """What the axis grows to."""
    positions: Value


class Batcher:
    """The shifted axes are neighbours, and the first is the `depth`-th from the end. The new axis goes before it."""

    def __init__(self, op: Builder, axes: Sequence[ShiftedAxis], depth: int) -> None:
        self.op, self.axes, self.depth = op, axes, depth
        self.peak_bytes = 0
        self.shifts_something = False
        self._done: dict[tuple[Value, ...], Value] = {}

    def spread(self, table: Value, index: int, rank: int) -> Value:
        """Readies a table, by computation and position on one shifted axis, to broadcast over `rank` axes."""
        others = [1 + axis for axis in range(rank) if axis != index]
        return self.op.Unsqueeze(table, others) if others else table

    def batch(self, values: tuple[Value, ...]) -> Value:
        if values not in self._done:
            if len(self._done) > _MOST_NODES or values[0].rank >= MAX_RANK:
                raise Decline("the loop's body is too large")
            self._done[values] = values[0]
            result = self._done[values] = self._shared(values) or self._sliced(values) or self._computed(values)
            self.peak_bytes = max(self.peak_bytes, self.op.upper(product(result.shape)) * result.dtype.itemsize)
        return self._done[values]

    def _shared(self, values: tuple[Value, ...]) -> Value | None:
        """An operand that is the same in every pass and is broadcast along the shifted axes."""
        x = values[0]
        shifted = ((1,) * self.depth + x.shape)[-self.depth :][: len(self.axes)]
        if any(value.key != x.key for value in values) or any(size != 1 for size in shifted):
            return None
        return x if x.rank < self.depth else self.op.Unsqueeze(x, [x.rank - self.depth])

    def _sliced(self, values: tuple[Value, ...]) -> Value | None:
        op, first = self.op, values[0].rank - self.depth
        axes = dict(enumerate(self.axes, first))
        found = [_slice_of(value, axes) for value in values]
        x = found[0][0]
        if first < 0 or any(source is not x for source, _ in found):
            return None
        offsets = {}
        for axis, shifted in axes.items():
            if not all(op.equal(v.shape[axis], s.count) for v, s in zip(values, shifted.shifts, strict=True)):
                raise Decline("a slice is broadcast")
            starts = [start[axis] for _, start in found]
            offsets[axis] = [steady(op, start - s.before, s) for start, s in zip(starts, shifted.shifts, strict=True)]
            self.shifts_something |= len(set(starts)) > 1 or len(set(offsets[axis])) > 1
        ends = {axis: offsets[axis][0] + shifted.width for axis, shifted in axes.items()}
        if any(len(set(offsets[a])) > 1 or offsets[a][0] < 0 or not op.at_most(ends[a], x.shape[a]) for a in axes):
            return self._gathered(x, offsets)
        for axis in axes:
            x = op.slice(x, axis, offsets[axis][0], ends[axis])
        return op.Unsqueeze(x, [first])

    def _gathered(self, x: Value, offsets: Mapping[int, Sequence[int]]) -> Value:
        """One Gather from the shifted axes, flattened into one."""
        op, first, last = self.op, min(offsets), max(offsets) + 1
        tables = []
        for index, (axis, shifted) in enumerate(zip(offsets, self.axes, strict=True)):
            if not op.at_most(1, x.shape[axis]):
                raise Decline("the sliced tensor may be empty")
            # A position that no slice reaches reads a neighbour, and is masked afterwards.
            own = op.Max(op.Add(shifted.positions, np.array(offsets[axis])[:, None]), 0)
            tables.append(self.spread(op.Min(own, x.shape[axis] - 1), index, len(self.axes)))
        indices = tables[0]
        for table, length in zip(tables[1:], x.shape[first + 1 : last], strict=True):
            indices = op.Add(op.Mul(indices, length), table)
        if len(offsets) > 1:
            x = op.reshape(x, [*x.shape[:first], product(x.shape[first:last]), *x.shape[last:]])
        return op.Gather(x, indices, axis=first)

    def _computed(self, values: tuple[Value, ...]) -> Value:
        nodes = [value.producer for value in values if value.producer]
        if len(nodes) < len(values) or len({_signature(node) for node in nodes}) > 1 or nodes[0].domain:
            raise Decline("the passes compute different things")
        op, node, result = self.op, nodes[0], values[0]
        operands = list(zip(*(node.inputs for node in nodes), strict=True))
        leading = node.inputs[0].rank - self.depth
        if node.op in (*UNARY, *ARITHMETIC) and result.dtype.kind == "f":
            return op.copy(node, [self.batch(operand) for operand in operands])[0]
        if node.op == "Concat" and (axis := node.attrs["axis"] % result.rank) < leading:
            return op.Concat(*(self._in_full(operand) for operand in operands), axis=axis)
        if node.op in REDUCTIONS and all(reduced_axes(other) == reduced_axes(node) for other in nodes):
            axes = reduced_axes(node)
            if axes and axes[-1] < leading:
                return op.copy(node, [self.batch(operands[0]), op.constant(axes)])[0]
        if node.op in RESHAPING and min(leading, result.rank - self.depth) >= 0:
            kept = all(op.same_shape(n.inputs[0].shape[leading:], n.outputs[0].shape[-self.depth :]) for n in nodes)
            if kept and all(op.same_shape(value.shape[: -self.depth], result.shape[: -self.depth]) for value in values):
                inner = self.batch(operands[0])
                return op.reshape(inner, [*result.shape[: -self.depth], *inner.shape[leading:]])
        raise Decline(f"{node.op} cannot take all shifts at once")

    def _in_full(self, values: tuple[Value, ...]) -> Value:
        widths = [shifted.width for shifted in self.axes]
        return self.op.Expand(self.batch(values), [len(values), *widths, *[1] * (self.depth - len(widths))])


def _slice_of(value: Value, axes: Collection[int]) -> tuple[Value, dict[int, Size]]:
    """The tensor that this is a plain slice of along these axes, and where the slice starts on each."""
    starts: dict[int, Size] = dict.fromkeys(axes, 0)
    while node := value.made_by("Slice"):
        runs = slice_runs(node)
        if any(axis not in axes or run.step != 1 for axis, run in runs.items()):
            break
        starts |= {axis: starts[axis] + run.start for axis, run in runs.items()}
        value = node.inputs[0]
    return value, starts


def _signature(node: Node) -> object:
    attributes = "" if node.op in RESHAPING else repr(sorted(node.attrs.items()))
    return node.op, attributes, len(node.inputs), node.outputs[0].rank, node.inputs[0].rank if node.inputs else 0
