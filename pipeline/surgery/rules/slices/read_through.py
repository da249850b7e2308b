from __future__ import annotations

from ....graph.shapes.layout import Run, slice_runs
from ...rule import Builder, Node, Replacement, rule
from .pieces import ASSIGNED, concat_along, cut, joined, sources


@rule("Slice", "Gather", phase="simplify")
def read_through_concat(node: Node, op: Builder) -> Replacement:
    """Takes a slice of a Concat from the inputs that it came from.

    A read after an assignment then no longer waits for the whole tensor to be put together.

        Concat(a, b)[:len(a)]  ->  a
    """
    x = node.inputs[0]
    if not x.made_by("Concat") or (taken := _taken(node, op)) is None:
        return None
    axis, run = taken
    concat = concat_along(x, axis)
    if concat is None or op.data_dependent(run.start) or op.data_dependent(run.count):
        return None
    found = sources(op, x, axis, run)
    if not found or found[0][0] is x or (len(found) > 1 and ASSIGNED not in concat.marks and len(x.users) > 1):
        return None
    result = joined(op, [cut(op, part, axis, own) for part, own in found], axis)
    return op.Squeeze(result, [axis]) if result.rank > node.outputs[0].rank else result


def _taken(node: Node, op: Builder) -> tuple[int, Run] | None:
    if node.op == "Slice":
        runs = slice_runs(node)
        return next(iter(runs.items())) if len(runs) == 1 else None
    x, index = node.inputs
    if index.rank > 1 or not index.ints or len(index.ints) > 1:
        return None
    axis, position = node.attrs.get("axis", 0) % x.rank, index.ints[0]
    return axis, Run(position + x.shape[axis] if position < 0 else position, 1)
