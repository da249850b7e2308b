"""Branches whose results differ in shape."""

from __future__ import annotations

from collections.abc import Sequence

from ...capabilities.control import may_differ, outer_tensors
from ...rule import Body, Builder, Decline, Node, Replacement, Size, Value, rule

Mismatch = dict[int, tuple[Size, Size]]
"""For each axis of one output whose size differs: its size in each branch."""


@rule("If", only_if_rejected=True)
def equal_branch_shapes(node: Node, op: Builder) -> Replacement:
    """Pads the results of an If to one shape, which TensorRT needs before 10.11, and cuts them back afterwards.

    If(c, a: [2], b: [n])   →   Slice(If(c, Pad(a, to max(2, n)), Pad(b, to max(2, n))), :Where(c, 2, n))
    """
    first, second = node.attrs["then_branch"], node.attrs["else_branch"]
    mismatches = [_mismatch(node, *pair) for pair in zip(first.outputs, second.outputs, strict=True)]
    if not any(mismatches):
        return None
    condition = node.inputs[0]
    op.enclosing += outer_tensors(node)  # A size that depends on the data is read from one of these.
    results = op.branch(
        condition, lambda op: _padded(op, first, mismatches, 0), lambda op: _padded(op, second, mismatches, 1)
    )
    for index, mismatch in enumerate(mismatches):
        for axis, sizes in mismatch.items():
            results[index] = op.slice(results[index], axis, 0, op.Where(condition, *map(op.size, sizes)))
    return results


def _mismatch(node: Node, first: Value, second: Value) -> Mismatch:
    if first.rank != second.rank:
        raise Decline(
            f"one branch gives {first.rank} axes and the other {second.rank}",
            "index or reshape in place of `squeeze`, or narrow `dims` so that one branch is always taken",
        )
    pairs = enumerate(zip(first.shape, second.shape, strict=True))
    return {axis: (a, b) for axis, (a, b) in pairs if may_differ(node, a, b)}


def _padded(op: Builder, body: Body, mismatches: Sequence[Mismatch], side: int) -> list[Value]:
    results = op.inline(body)
    for index, mismatch in enumerate(mismatches):
        for axis, sizes in mismatch.items():
            results[index] = op.Pad(results[index], [0, op.maximum(*sizes) - sizes[side]], None, [axis])
    return results
