from __future__ import annotations

from ....graph.shapes.control import may_have_no_rows
from ...rule import Builder, Node, Replacement, rule
from ..blocks import RESHAPING

_LONGEST_CHAIN = 8


@rule(*RESHAPING, phase="simplify")
def merge_reshapes(node: Node, op: Builder) -> Replacement:
    """Joins a run of Reshape, Squeeze, Unsqueeze and Flatten, or removes one that ends where it began.

    Unsqueeze(Squeeze(x, 1), 1)  ->  x
    """
    source, result = node.inputs[0], node.outputs[0]
    for _ in range(_LONGEST_CHAIN):
        if not (inner := source.made_by(*RESHAPING)) or inner.marks:
            break
        source = inner.inputs[0]
        if may_have_no_rows(source):
            break
        if source.facts.shape is not None and op.same_shape(source.shape, result.shape):
            return source
    if source is node.inputs[0] or node.op != "Reshape":
        return None
    # Without `allowzero`, a 0 in the shape copies a size from the input, which is about to be another tensor.
    sizes = node.inputs[1].sizes
    copies = sizes is None or any(op.region.is_equal(size, 0) != 0 for size in sizes)
    return op.copy(node, [source, node.inputs[1]]) if node.attrs.get("allowzero") or not copies else None
