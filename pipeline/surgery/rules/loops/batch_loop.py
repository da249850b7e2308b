"""Finds the Loops whose passes do not depend on each other."""

from __future__ import annotations

from ....graph.shapes.control import runs_every_trip
from ...rule import Builder, Node, Replacement, Value, rule
from .passes import Passes


@rule("Loop", phase="simplify")
def batch_loop(node: Node, op: Builder) -> Replacement:
    """Runs all passes of a Loop at once, where none reads what another has made, except to add to a sum.

    Each tensor of the body gets a first axis for the pass. The Loop stays if one would then take more than 1 GiB at
    the largest sizes, or if the body has an operator that cannot take such an axis.

        Loop(n, i: Softmax(Gather(x, i), axis=0))   →   Softmax(x, axis=1)
    """
    body, trips = node.attrs["body"], node.input(0)
    if trips is None or not trips.sizes or not runs_every_trip(node) or body.inputs[1].users:
        return None
    carried = len(node.inputs) - 2
    terms = [_term(*pair) for pair in zip(body.inputs[2:], body.outputs[1 : 1 + carried], strict=True)]
    if not all(terms):
        return None
    passes = Passes(op, body.inputs[0], op.maximum(trips.sizes[0], 0))
    sums = {value.producer for value in body.outputs[1 : 1 + carried]}
    for inner in body.nodes:
        if not inner.removed and inner not in sums:
            passes.run(inner)
    totals = [
        op.Add(first, op.ReduceSum(passes.rows(term), [0], keepdims=0))
        for first, term in zip(node.inputs[2:], filter(None, terms), strict=True)
    ]
    return [*totals, *map(passes.rows, body.outputs[1 + carried :])]


def _term(before: Value, after: Value) -> Value | None:
    """What each pass adds to a carried value, if it does nothing else with it."""
    add = after.made_by("Add")
    if not add or before.users != [add] or len(after.users) != 1 or before.facts.shape != after.facts.shape:
        return None
    return add.inputs[1] if add.inputs[0] is before else add.inputs[0]
