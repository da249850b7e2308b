from __future__ import annotations

from ...capabilities import MAX_TOP_K
from ...rule import Builder, Node, Replacement, rule
from .sorting import ANY_TIE_ORDER, sort_order_along


@rule("TopK")
def stable_sort(node: Node, op: Builder) -> Replacement:
    """Sorts with ties in their order, and takes more than 3840 elements.

    TensorRT's TopK stops at 3840, with only a warning when the length is dynamic, and orders equal values as it likes.
    A sort whose indices are used gets a second TopK that orders the ties. Past 3840 it becomes a bitonic network in a
    Loop. A TopK of a part of the axis, within the limit, is left alone: PyTorch promises no order for its ties either.

        TopK(x[5000], 5000)  ->  Loop(compare and exchange), Gather
    """
    x, k = node.inputs[0], node.outputs[0].shape[node.attrs.get("axis", -1)]
    axis = node.attrs.get("axis", -1) % x.rank
    is_sort = node.output(1) is not None and op.equal(k, x.shape[axis]) and op.bounds(k)[1] > 1
    if ANY_TIE_ORDER in node.marks:
        return None
    if not is_sort and op.bounds(k)[1] <= MAX_TOP_K:
        return None if node.attrs.get("sorted", 1) else op.copy(node, node.inputs, sorted=1)
    order = sort_order_along(op, x, axis, bool(node.attrs.get("largest", 1)))
    if not op.equal(k, x.shape[axis]):
        order = op.slice(order, axis, 0, node.inputs[1])
    return [op.GatherElements(x, order, axis=axis), order]
