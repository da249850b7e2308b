from __future__ import annotations

from ...rule import Builder, Node, Replacement, rule

_GUARDED = ("If", "Loop", "Scan", "GatherND", "GatherElements", "ScatterND", "ScatterElements", "NonZero", "TopK")
"""Operators that a branch may be there to keep from running on the wrong values or sizes."""


@rule("If", phase="finish")
def if_to_where(node: Node, op: Builder) -> Replacement:
    """Runs both branches of an If and chooses between their results, where that is safe.

    On a GPU, TensorRT-RTX 1.4 gave wrong values through an If at the largest size of a dynamic shape, with no error.
    Users report the same of TensorRT 11.1 and 11.2, before a Transpose and a Resize. Where costs the other branch's
    time: `fix.disable: [if-to-where]` keeps the If.

        If(c, A(x), B(x))  ->  Where(c, A(x), B(x))
    """
    branches = [node.attrs["then_branch"], node.attrs["else_branch"]]
    if any(_may_fail(inner) for branch in branches for inner in branch.walk()):
        return None
    pairs = list(zip(*(branch.outputs for branch in branches), strict=True))
    if not all(op.same_shape(first.shape, second.shape) for first, second in pairs):
        return None
    condition = op.reshape(node.inputs[0], [])
    return [
        op.Or(op.And(condition, first), op.And(op.Not(condition), second))
        if first.dtype.kind == "b"
        else op.Where(condition, first, second)
        for first, second in zip(*map(op.inline, branches), strict=True)
    ]


def _may_fail(node: Node) -> bool:
    if node.op == "Gather":
        data, indices = node.inputs
        return indices.const is None or not isinstance(data.shape[node.attrs.get("axis", 0)], int)
    if node.op in ("Div", "Mod"):
        return node.inputs[1].dtype.kind != "f" and node.inputs[1].const is None
    return node.op in _GUARDED
