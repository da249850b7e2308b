from __future__ import annotations

from itertools import groupby

from ...rule import Builder, Node, Replacement, Value, rule
from ..blocks import full
from .pieces import ASSIGNED, concat_along, resized


@rule("Concat", phase="finish")
def flatten_concats(node: Node, op: Builder) -> Replacement:
    """Joins nested Concats of one axis into one, and neighbouring parts that hold the same constant.

    Concat(Concat(a, b), c)  ->  Concat(a, b, c)
    """
    result = node.outputs[0]
    axis = node.attrs["axis"] % result.rank
    if is_inner(result, axis):
        return None
    leaves, waiting = [], node.inputs[::-1]
    while waiting:
        value = waiting.pop()
        if (inner := concat_along(value, axis)) and (len(value.users) == 1 or ASSIGNED in inner.marks):
            waiting += inner.inputs[::-1]
        else:
            leaves.append(value)
    parts: list[Value] = []
    for scalar, group in groupby(leaves, lambda leaf: None if op.data_dependent(leaf) else leaf.fill):
        same = list(group)
        if scalar is not None and len(same) > 1:
            same = [full(op, resized(same[0].shape, axis, sum(leaf.shape[axis] for leaf in same)), scalar)]
        parts += same
    return None if parts == node.inputs else op.Concat(*parts, axis=axis)


def is_inner(value: Value, axis: int) -> bool:
    """Whether the Concat that uses this one will take it in."""
    return (
        len(value.users) == 1 and value.users[0].op == "Concat" and bool(concat_along(value.users[0].outputs[0], axis))
    )
