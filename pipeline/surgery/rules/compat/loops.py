"""Loops and recurrent layers that the parser reads wrongly."""

from __future__ import annotations

import numpy as np

from ....graph.operators import RECURRENT
from ...capabilities.control import (
    CUT_TO_TURNS,
    has_trip_limit,
    reads_unbound_input,
    scans_from_the_end,
    scans_unknown_count,
)
from ...rule import Builder, Decline, Node, Replacement, Value, rule


@rule("Loop", phase="finish", only_if_rejected=True)
def count_turns(node: Node, op: Builder) -> Replacement:
    """Makes a Loop count its own turns.

    TensorRT gives a stacked output one row for every turn that is allowed, or 1,024 where there is no limit, however
    early the loop stops. With no limit it does not tell the body the turn's number either.

        rows = Loop(9, condition)   →   rows, turns = Loop(9, condition); rows = Slice(rows, :turns)
    """
    cuts = scans_unknown_count(node)
    if not (cuts or reads_unbound_input(node)):
        return None
    if cuts and not has_trip_limit(node):
        raise Decline("nothing limits its number of turns", "write it as `for _ in range(most)` with a `break`")
    carried = len(node.inputs) - 2

    def step(op: Builder, _: Value, turn: Value, *state: Value) -> tuple[Value | None, list[Value], list[Value]]:
        goes_on, *results = op.inline(node.attrs["body"], turn, op.constant(True), *state)
        return goes_on if node.input(1) else None, [op.Add(turn, 1), *results[:carried]], results[carried:]

    turns, *results = op.loop(node.input(0), node.input(1), [op.constant(0, np.int64), *node.inputs[2:]], step)
    if not cuts:
        return results
    turns.inputs[0].marks.add(CUT_TO_TURNS)
    return [*results[:carried], *(op.slice(rows, 0, 0, turns) for rows in results[carried:])]


@rule("Scan", only_if_rejected=True)
def scan_axes(node: Node, op: Builder) -> Replacement:
    """Counts the axes of a Scan from the front. The parser counts a negative one back from 8, whatever the rank.

    Scan<scan_input_axes=[-1]>(x: [n, t])   →   Scan<scan_input_axes=[1]>(x)
    """
    if not scans_from_the_end(node):
        return None
    changed = {}
    for name, tensors in (("scan_input_axes", node.inputs), ("scan_output_axes", node.outputs)):
        if axes := node.attrs.get(name):
            changed[name] = [axis % x.rank for axis, x in zip(axes, tensors[-len(axes) :], strict=True)]
    return op.copy(node, node.inputs, **changed)


@rule(*sorted(RECURRENT), only_if_rejected=True)
def time_first(node: Node, op: Builder) -> Replacement:
    """Puts time first in a recurrent layer that has the batch first. The parser ignores `layout`.

    LSTM<layout=1>(x)   →   Transpose(LSTM(Transpose(x)))
    """
    if not node.attrs.get("layout"):
        return None
    inputs = [
        op.Transpose(value, perm=[1, 0, 2]) if index in (0, 5, 6) and value.name else value
        for index, value in enumerate(node.inputs)
    ]
    steps, *states = op.multi(node.op, len(node.outputs), *inputs, **node.attrs | {"layout": None})
    return [op.Transpose(steps, perm=[2, 0, 1, 3]), *(op.Transpose(state, perm=[1, 0, 2]) for state in states)]
