"""Reads one element of a mask, at a place that is given by symbolic sizes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....graph.shapes.layout import permutation, sizes_in, slice_runs
from ...rule import Builder, Decline, Node, Shape, Size, Value
from ..blocks import RESHAPING, indexed_axes, inverse, without_ones

_MOST_STEPS = 200
"""A mask that is built in more steps is not followed."""


class Elements:
    """An answer holds at every declared size, and for every number that an unknown in the place can be."""

    def __init__(self, op: Builder) -> None:
        self._op, self._steps = op, 0
        self._unknown: dict[tuple[Value, Shape], Size] = {}

    def anywhere(self, x: Value) -> Shape:
        return tuple(self._op.region.unknown(0, size - 1) for size in x.shape)

    def lowest(self, x: Value, place: Shape) -> float:
        """A lower bound, in which scores count as zero: so they are, beside a mask's huge number."""
        x, place = self._origin(x, place)
        if x.is_constant:
            return float(np.nan_to_num(self._block(x, place).min(initial=0), nan=-math.inf, neginf=-math.inf))
        if x.made_by("MatMul"):
            return 0.0
        if node := x.made_by("Add"):
            return sum(self.lowest(*term) for term in self._operands(node, place))
        if node := x.made_by("Where"):
            condition, then, other = self._operands(node, place)
            sides = {True: [then], False: [other], None: [then, other]}[self.truth(*condition)]
            return min(self.lowest(*side) for side in sides)
        if node := x.made_by("Trilu"):
            return 0.0 if self._in_triangle(node, place) is False else min(self.lowest(node.inputs[0], place), 0)
        if node := x.made_by(*RESHAPING, "Gather"):
            return self.lowest(node.inputs[0], self.anywhere(node.inputs[0]))
        return -math.inf if x.fill is None or np.isnan(x.fill) else min(float(x.fill), 0)

    def truth(self, x: Value, place: Shape) -> bool | None:
        """Whether the element is other than zero. None if that is not known, or varies."""
        x, place = self._origin(x, place)
        if x.is_constant:
            block = self._block(x, place).astype(bool)
            return True if block.all() else None if block.any() else False
        if x.fill is not None:
            return bool(x.fill)
        if (node := x.made_by("Cast")) and np.dtype(bool) in (x.dtype, node.inputs[0].dtype):
            return self.truth(node.inputs[0], place)
        if node := x.made_by("Not"):
            return _not(self.truth(node.inputs[0], place))
        if node := x.made_by("And", "Or"):
            truths = [self.truth(*operand) for operand in self._operands(node, place)]
            return _all(*truths) if node.op == "And" else _not(_all(*map(_not, truths)))
        if node := x.made_by("Trilu"):
            return _all(self._in_triangle(node, place), self.truth(node.inputs[0], place))
        if node := x.made_by("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"):
            if any(value.dtype != np.int64 for value in node.inputs):
                return None
            a, b = (self._integer(*operand) for operand in self._operands(node, place))
            if node.op == "Equal":
                return _all(self._at_most(a, b), self._at_most(b, a))
            low, high = (a, b) if node.op.startswith("Less") else (b, a)
            return self._at_most(low if node.op.endswith("OrEqual") else low + 1, high)
        return None

    def _integer(self, x: Value, place: Shape) -> Size:
        x, place = self._origin(x, place)
        if x.sizes is not None and len(x.sizes) == 1:
            return x.sizes[0]
        if (node := x.made_by("Range")) and all(value.sizes for value in node.inputs):
            return sizes_in(node.inputs[0])[0] + place[0] * sizes_in(node.inputs[2])[0]
        if node := x.made_by("Add", "Sub"):
            a, b = (self._integer(*operand) for operand in self._operands(node, place))
            return a + b if node.op == "Add" else a - b
        if node := x.made_by("Abs"):
            a = self._integer(node.inputs[0], place)
            if (is_positive := self._at_most(0, a)) is not None:
                return a if is_positive else -a
        # Whatever it is, it equals itself: a query lies in its own sequence, where several are packed into one row.
        if (x, place) not in self._unknown:
            block = self._block(x, place) if x.is_constant else np.empty(0)
            ends = (int(block.min()), int(block.max())) if block.size else (-math.inf, math.inf)
            self._unknown[x, place] = self._op.region.unknown(*ends)
        return self._unknown[x, place]

    def _at_most(self, a: Size, b: Size) -> bool | None:
        return True if self._op.at_most(a, b) else False if self._op.at_most(b + 1, a) else None

    def _in_triangle(self, node: Node, place: Shape) -> bool | None:
        offset = self._integer(node.inputs[1], (0,) * node.inputs[1].rank) if node.input(1) else 0
        edge, column = place[-2] + offset, place[-1]
        return self._at_most(edge, column) if node.attrs.get("upper", 1) else self._at_most(column, edge)

    def _block(self, x: Value, place: Shape) -> Any:
        """All the elements of a constant that the place can be."""
        ends = map(self._op.bounds, place)
        return x.array[tuple(slice(int(max(low, 0)), int(min(high, x.array.size)) + 1) for low, high in ends)]

    def _operands(self, node: Node, place: Shape) -> list[tuple[Value, Shape]]:
        return [(x, self._before_broadcast(x, node.outputs[0], place)) for x in node.inputs]

    def _before_broadcast(self, x: Value, result: Value, place: Shape) -> Shape:
        added = result.rank - x.rank
        axes = zip(x.shape, result.shape[added:], place[added:], strict=True)
        return tuple(at if self._op.equal(own, full) else self._op.region.unknown(0, own - 1) for own, full, at in axes)

    def _origin(self, x: Value, place: Shape) -> tuple[Value, Shape]:
        """The same element, before the operators that only moved it."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Decline("the mask is built in too many steps")
        node = x.made_by("Expand", "Transpose", "Slice", "Concat", "GatherND", *RESHAPING)
        moved = self._before_move(node, place) if node else None
        return self._origin(*moved) if moved else (x, place)

    def _before_move(self, node: Node, place: Shape) -> tuple[Value, Shape] | None:
        x, result = node.inputs[0], node.outputs[0]
        if node.op == "Expand":
            return x, self._before_broadcast(x, result, place)
        if node.op == "Transpose":
            return x, tuple(place[axis] for axis in inverse(permutation(node)))
        if node.op in RESHAPING and without_ones(x.shape) == without_ones(result.shape):
            kept = (at for at, size in zip(place, result.shape, strict=True) if size != 1)
            return x, tuple(0 if size == 1 else next(kept) for size in x.shape)
        if node.op == "Slice":
            if any(value.name and value.sizes is None for value in node.inputs[1:]):
                return x, self.anywhere(x)
            runs = slice_runs(node)
            return x, tuple(runs[a].start + at * runs[a].step if a in runs else at for a, at in enumerate(place))
        if node.op == "GatherND" and not node.attrs.get("batch_dims"):
            outer, depth = node.inputs[1].rank - 1, indexed_axes(node.inputs[1])
            found = [self._integer(node.inputs[1], (*place[:outer], axis)) for axis in range(depth)]
            return (x, (*found, *place[outer:])) if all(self._op.at_most(0, at) for at in found) else None
        if node.op == "Concat":
            axis = node.attrs["axis"] % result.rank
            at = place[axis]
            for part in node.inputs:
                if self._op.at_most(0, at) and self._op.at_most(at + 1, part.shape[axis]):
                    return part, (*place[:axis], at, *place[axis + 1 :])
                at -= part.shape[axis]
        return None


def _not(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def _all(*truths: bool | None) -> bool | None:
    return False if False in truths else None if None in truths else True
