from __future__ import annotations

from ....graph.shapes.layout import permutation
from ...rule import Builder, Node, Replacement, rule
from ..blocks import transposed


@rule("Transpose", phase="simplify")
def merge_transposes(node: Node, op: Builder) -> Replacement:
    """Joins two Transposes, or removes two that cancel.

    Transpose(Transpose(x, [1, 0]), [1, 0])  ->  x
    """
    return transposed(op, node.inputs[0], permutation(node)) if node.inputs[0].made_by("Transpose") else None
