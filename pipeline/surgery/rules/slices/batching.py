"""Turns several computations that differ only in where they slice one axis into a single one with an axis more."""

from __future__ import annotations

from collections.abc import Sequence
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
    """One computation gives `count` elements of the shifted axis, which go to `before` and onwards."""

    before: Size
    count: Size


def steady(op: Builder, size: Size, shift: Shift) -> int:
    """The size as a constant, leaving aside the input sizes at which this shift is empty."""
    settled = Prover(op.region.is_less(0, shift.count)).settle(size)
    if not isinstance(settled, int):
        raise Decline("a shift is not constant")
    return settled


class Batcher:
    """The shifted axis is the `depth`-th from the end. The new axis goes just before it, and it grows to `width`."""

    def __init__(self, op: Builder, shifts: Sequence[Shift], width: Size, depth: int) -> None:
        self.op, self.shifts, self.width, self.depth = op, shifts, width, depth
        self.positions = op.Range(0, width, 1)
        self.peak_bytes = 0
        self.shifts_something = False
        self._done: dict[tuple[Value, ...], Value] = {}

    def batch(self, values: tuple[Value, ...]) -> Value:
        if values not in self._done:
            if len(self._done) > _MOST_NODES or values[0].rank >= MAX_RANK:
                raise Decline("the loop's body is too large")
            self._done[values] = values[0]
            result = self._done[values] = self._shared(values) or self._sliced(values) or self._computed(values)
            self.peak_bytes = max(self.peak_bytes, self.op.upper(product(result.shape)) * result.dtype.itemsize)
        return self._done[values]

    def _shared(self, values: tuple[Value, ...]) -> Value | None:
        """An operand that is the same in every pass and is broadcast along the shifted axis."""
        x = values[0]
        if any(value.key != x.key for value in values):
            return None
        if x.rank < self.depth:
            return x
        return self.op.Unsqueeze(x, [x.rank - self.depth]) if x.shape[-self.depth] == 1 else None

    def _sliced(self, values: tuple[Value, ...]) -> Value | None:
        op, axis = self.op, values[0].rank - self.depth
        found = [_slice_of(value, axis) for value in values]
        x = found[0][0]
        if axis < 0 or any(source is not x for source, _ in found):
            return None
        if not all(op.equal(v.shape[axis], shift.count) for v, shift in zip(values, self.shifts, strict=True)):
            raise Decline("a slice is broadcast")
        offsets = [steady(op, start - s.before, s) for (_, start), s in zip(found, self.shifts, strict=True)]
        self.shifts_something |= len({start for _, start in found}) > 1 or len(set(offsets)) > 1
        if len(set(offsets)) == 1 and offsets[0] >= 0 and op.at_most(offsets[0] + self.width, x.shape[axis]):
            return op.Unsqueeze(op.slice(x, axis, offsets[0], offsets[0] + self.width), [axis])
        if not op.at_most(1, x.shape[axis]):
            raise Decline("the sliced tensor may be empty")
        # A position that no slice reaches reads a neighbour, and is masked afterwards.
        indices = op.Max(op.Add(self.positions, np.array(offsets)[:, None]), 0)
        return op.Gather(x, op.Min(indices, x.shape[axis] - 1), axis=axis)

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
        return self.op.Expand(self.batch(values), [len(self.shifts), self.width, *[1] * (self.depth - 1)])


def _slice_of(value: Value, axis: int) -> tuple[Value, Size]:
    """The tensor that this is a plain slice of, and where the slice starts."""
    node = value.made_by("Slice")
    runs = slice_runs(node) if node else {}
    return (node.inputs[0], runs[axis].start) if node and list(runs) == [axis] and runs[axis].step == 1 else (value, 0)


def _signature(node: Node) -> object:
    attributes = "" if node.op in RESHAPING else repr(sorted(node.attrs.items()))
    return node.op, attributes, len(node.inputs), node.outputs[0].rank, node.inputs[0].rank if node.inputs else 0
