from __future__ import annotations

from ...rule import Builder, Node, Replacement, rule


@rule("If", phase="simplify")
def inline_if(node: Node, op: Builder) -> Replacement:
    """Replaces an If by one branch, when every size in the profile takes that branch.

    TensorRT builds both branches for the whole profile, and fuses nothing across their edges.

        If(width > 4, then, else)  ->  then    (where width is never under 16)
    """
    truth = node.inputs[0].ints
    return None if truth is None else op.inline(node.attrs["then_branch" if truth[0] else "else_branch"])
