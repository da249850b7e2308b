from __future__ import annotations

from ...rule import Builder, Node, Replacement, rule
from ..blocks import extended, from_start


@rule("ScatterElements", phase="finish")
def long_scatter(node: Node, op: Builder) -> Replacement:
    """Scatters more updates than the data has places.

    TensorRT's parser refuses indices of a fixed length that passes the data's, even along the scattered axis.
    With a dynamic length, TensorRT-RTX builds the engine and fails when it runs.

        ScatterElements(data[5], index[20], updates)  ->  Slice(ScatterElements(Pad(data), index, updates), 0, 5)
    """
    data, indices, updates = node.inputs
    axis = node.attrs.get("axis", 0) % data.rank
    length = data.shape[axis]
    if node.attrs.get("reduction", "none") != "none" or "fits" in node.marks or op.at_most(indices.shape[axis], length):
        return None
    if op.data_dependent(indices.shape[axis]) or op.data_dependent(length):
        return None
    longer = extended(op, data, axis, op.maximum(indices.shape[axis] - length, 0))
    scattered = op.ScatterElements(longer, from_start(op, indices, length), updates, axis=axis)
    op.nodes[-1].marks.add("fits")
    return op.slice(scattered, axis, 0, length)
