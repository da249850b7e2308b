from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ....graph.shapes.layout import slice_runs
from ...rule import Builder, Node, Replacement, Size, Value, rule
from ..blocks import any_true, count_true, extended, flat, full, positions
from .nonzero import where_true
from .sorting import sort_order, top_k

WINDOW = 256
"""The most boxes that one pass of the loop decides."""
PAIR_BUDGET = 1 << 22
"""The window shrinks, down to 8 boxes, so that one pass compares no more pairs than this."""
_ROUNDS = 3


@rule("NonMaxSuppression", only_if_rejected=True)
def non_max_suppression(node: Node, op: Builder) -> Replacement:
    """Greedy NMS with its exact result, for any number of boxes, with no plugin.

    The boxes are sorted by score, ties in their order. Each pass of a Loop takes the first 256 undecided boxes, keeps
    those that no earlier box can still suppress, and strikes out all that these overlap. It stops once enough boxes are
    kept; a `keep[:300]` that follows counts as that limit. Memory is linear in the number of boxes.

        NonMaxSuppression(boxes, scores)  ->  sort, Loop(window against all), NonZero
    """
    batch, classes, count = node.inputs[1].shape
    scores = op.reshape(node.inputs[1], [batch * classes, count])
    order = sort_order(op, scores, descending=True)
    alive = full(op, order.shape, True, np.bool_)
    if floor := node.input(4):
        alive = op.Greater(op.GatherElements(scores, order, axis=1), _scalar(op, floor))
    first_box = op.Mul(op.Div(positions(op, batch * classes), op.maximum(classes, 1)), count)
    corners = _corners(op, node, op.Add(order, op.Unsqueeze(first_box, [1])))
    limit = _limit(op, node)
    threshold = _scalar(op, node.inputs[3]) if node.input(3) else op.constant(0.0)
    # Boxes that are never alive fill the window when too few are left. TensorRT needs its size to be constant.
    size = _window_size(op, batch * classes, count)
    spare = max(1, size - int(op.bounds(count)[0]))
    alive, *corners = (extended(op, x, 1, spare) for x in (alive, *corners))
    kept = _greedy(op, corners, alive, size, threshold, limit)
    kept = op.slice(kept, 1, 0, count)
    if not op.at_most(count, limit.sizes[0] if limit.sizes else 0):
        kept = op.And(kept, op.LessOrEqual(op.CumSum(op.cast(kept, np.int32), 1), op.cast(limit, np.int32)))
    found = where_true(op, kept)
    if limit.ints and not op.at_most(count, limit.ints[0]):
        found = op.slice(found, 0, 0, batch * classes * limit.ints[0])
    row, per_image = op.Div(found, op.maximum(count, 1)), op.maximum(classes, 1)
    columns = (op.Div(row, per_image), op.Mod(row, per_image), op.Gather(flat(op, order), found))
    return op.Concat(*(op.Unsqueeze(column, [1]) for column in columns), axis=1)


def _scalar(op: Builder, x: Value) -> Value:
    return op.reshape(x, []) if x.rank else x


def _limit(op: Builder, node: Node) -> Value:
    limit = _scalar(op, node.inputs[2]) if node.input(2) else op.constant(0)
    used = _rows_used(node.outputs[0]) if node.inputs[1].shape[:2] == (1, 1) else math.inf
    return op.Min(op.Max(limit, 0), int(min(used, np.iinfo(np.int32).max)))


def _rows_used(x: Value) -> float:
    """How many leading rows of x anything reads."""
    most = 0.0
    for user in x.users:
        if user.op not in ("Slice", "Gather", "Squeeze", "Reshape") or user.inputs[0] is not x:
            return math.inf
        result = user.outputs[0]
        run = slice_runs(user).get(0) if user.op == "Slice" else None
        if run and user.inputs[1].ints == (0,) and run.step == 1 and (end := user.inputs[2].ints) and end[0] >= 0:
            most = max(most, end[0])
        elif (
            run is None and result.shape[:1] == x.shape[:1] and (user.op != "Gather" or user.attrs.get("axis", 0) == 1)
        ):
            most = max(most, _rows_used(result))
        else:
            return math.inf
    return most


def _corners(op: Builder, node: Node, order: Value) -> list[Value]:
    """The low and then the high coordinates of the boxes in this order, each [lists, boxes]."""
    batch, count, _ = node.inputs[0].shape
    boxes = op.Gather(op.reshape(node.inputs[0], [batch * count, 4]), order)
    first, second = op.slice(boxes, 2, 0, 2), op.slice(boxes, 2, 2, 4)
    if node.attrs.get("center_point_box"):
        half = op.Mul(second, 0.5)
        first, second = op.Sub(first, half), op.Add(first, half)
    return [op.Gather(ends, side, axis=2) for ends in (op.Min(first, second), op.Max(first, second)) for side in (0, 1)]


@dataclass(frozen=True)
class _Boxes:
    corners: list[Value]
    place: Value

    def along(self, op: Builder, axis: int) -> _Boxes:
        """With a new axis, along which the other boxes of a comparison lie."""
        return _Boxes([op.Unsqueeze(side, [axis]) for side in self.corners], op.Unsqueeze(self.place, [axis]))

    def area(self, op: Builder) -> Value:
        x1, y1, x2, y2 = self.corners
        return op.Mul(op.Sub(x2, x1), op.Sub(y2, y1))


def _threatens(op: Builder, earlier: _Boxes, later: _Boxes, threshold: Value) -> Value:
    """[lists, earlier, later]: whether the one would suppress the other, were it kept."""
    a, b = earlier.along(op, 2), later.along(op, 1)
    sides = (op.Sub(op.Min(a.corners[i + 2], b.corners[i + 2]), op.Max(a.corners[i], b.corners[i])) for i in (0, 1))
    shared = op.Mul(*map(op.Relu, sides))
    union = op.Sub(op.Add(a.area(op), b.area(op)), shared)
    overlap = op.Div(shared, op.Where(op.Greater(union, 0.0), union, 1.0))
    return op.And(op.Greater(overlap, threshold), op.Less(a.place, b.place))


def _window_size(op: Builder, lists: Size, count: Size) -> int:
    affordable = PAIR_BUDGET / max(op.bounds(lists * count)[1], 1)
    return int(min(WINDOW, max(8, affordable), max(op.bounds(count)[1], 1)))


def _greedy(op: Builder, corners: list[Value], alive: Value, size: int, threshold: Value, limit: Value) -> Value:
    width = alive.shape[1]
    place = op.Unsqueeze(positions(op, width, np.int32), [0])
    last = op.cast(op.size(width - 1), np.int32)
    nobody, wanted = full(op, alive.shape, 0, np.int32), op.cast(limit, np.int32)

    def decide(op: Builder, _: Value, alive: Value, kept: Value) -> tuple[Value, list[Value], list[Value]]:
        def struck(threats: Value, by: Value) -> Value:
            return any_true(op, op.And(threats, op.Unsqueeze(by, [2])), [1])

        chosen = top_k(op, op.Where(alive, place, last), size, largest=False)[0]
        window = _Boxes([op.GatherElements(side, chosen, axis=1) for side in corners], chosen)
        threats = _threatens(op, window, window, threshold)
        # A box is safe when nothing that may be kept threatens it; it may be kept unless a safe box threatens it.
        real = op.Less(chosen, last)
        safe = op.And(real, op.Not(struck(threats, real)))
        for _round in range(_ROUNDS - 1):
            possible = op.And(real, op.Not(struck(threats, safe)))
            safe = op.And(real, op.Not(struck(threats, possible)))
        joined = op.Equal(op.ScatterElements(nobody, chosen, op.cast(safe, np.int32), axis=1), 1)
        decided = op.Or(joined, struck(_threatens(op, window, _Boxes(corners, place), threshold), safe))
        alive, kept = op.And(alive, op.Not(decided)), op.Or(kept, joined)
        settled = op.Less(place, op.ReduceMin(op.Where(alive, place, last), [1]))
        alive = op.And(alive, op.Less(count_true(op, op.And(kept, settled), [1], keepdims=1), wanted))
        return any_true(op, alive), [alive, kept], []

    return op.loop(None, op.constant(True), [alive, full(op, alive.shape, False, np.bool_)], decide)[1]
