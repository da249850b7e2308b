"""Branches, loops and recurrent layers."""

from __future__ import annotations

import numpy as np

from ...graph.ir import Node, Shape, Value
from ...graph.shapes.control import runs_every_trip
from ...graph.sizes import Size, symbols_in
from .limit import EVERY, MAX_RANK, OLDEST, Limit

CUT_TO_TURNS = "cut-to-turns"
"""Marks a Loop whose stacked rows were cut to its number of turns. Later rules may remove that Slice."""
_RECURRENT = "LSTM GRU RNN"


def _branch_shapes(node: Node) -> list[tuple[Shape, Shape]]:
    outputs = zip(node.attrs["then_branch"].outputs, node.attrs["else_branch"].outputs, strict=True)
    return [(first.shape, second.shape) for first, second in outputs]


def outer_tensors(node: Node) -> list[Value]:
    """What a node's bodies read from around it."""
    scopes = node.body.scopes()
    return [value for value in node.reads() if value.producer and value.producer.body in scopes]


def may_differ(node: Node, first: Size, second: Size) -> bool:
    """Of two sizes in the branches of an If. One that only arises inside its branch cannot be compared."""
    if node.body.region.equal(first, second):
        return False
    outer = symbols_in(size for value in outer_tensors(node) for size in value.facts.shape or ())
    return all(symbol.in_profile or symbol in outer for symbol in symbols_in([first, second]))


def _branches_differ_in_size(node: Node) -> bool:
    return any(may_differ(node, *sizes) for shapes in _branch_shapes(node) for sizes in zip(*shapes, strict=False))


def has_trip_limit(node: Node) -> bool:
    """The parser takes a constant beyond int32 for no limit."""
    trips = node.input(0)
    return trips is not None and (trips.const is None or bool(trips.array < np.iinfo(np.int32).max))


def scans_unknown_count(node: Node) -> bool:
    stacks = node.outputs[len(node.inputs) - 2 :]
    if CUT_TO_TURNS in node.marks or not any(value.users for value in stacks):
        return False
    return not (has_trip_limit(node) and runs_every_trip(node))


def reads_unbound_input(node: Node) -> bool:
    """The body gets the turn's number only with a trip limit, and the condition only if the Loop has one."""
    turn, condition = node.attrs["body"].inputs[:2]
    return bool((turn.users and not has_trip_limit(node)) or (condition.users and node.input(1) is None))


def scans_from_the_end(node: Node) -> bool:
    return any(axis < 0 for name in ("scan_input_axes", "scan_output_axes") for axis in node.attrs.get(name, ()))


def _directions_differ(node: Node) -> bool:
    names = node.attrs.get("activations", [])
    return node.attrs.get("direction") == "bidirectional" and names[: len(names) // 2] != names[len(names) // 2 :]


LIMITS = (
    Limit(
        "If",
        EVERY,
        "needs both branches to give tensors of one rank",
        lambda n: any(len(first) != len(second) for first, second in _branch_shapes(n)),
    ),
    Limit("If", OLDEST, "needs both branches to give tensors of one shape", _branches_differ_in_size),
    Limit("Loop", EVERY, "gives a row for every allowed turn of a {op} that can stop early", scans_unknown_count),
    Limit("Loop", EVERY, "does not pass the turn's number or the condition to this {op}", reads_unbound_input),
    Limit("Scan", EVERY, f"counts a negative axis of {{op}} back from {MAX_RANK}", scans_from_the_end),
    Limit(_RECURRENT, EVERY, "ignores the layout of {op}", lambda n: n.attrs.get("layout")),
    Limit(_RECURRENT, EVERY, "needs the hidden_size of {op}", lambda n: "hidden_size" not in n.attrs),
    Limit(_RECURRENT, EVERY, "needs the same activations in both directions of {op}", _directions_differ),
    Limit("LSTM", EVERY, "does not couple the input and forget gates of {op}", lambda n: n.attrs.get("input_forget")),
)
