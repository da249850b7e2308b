from __future__ import annotations

from ....graph.size_nodes import size_vector
from ...rule import Builder, Node, Replacement, rule


@rule("Shape", phase="simplify")
def shapes_from_inputs(node: Node, op: Builder) -> Replacement:
    """Computes a tensor's shape from the inputs' shapes, when nothing but its shape is used.

    The tensor, and all that led to it, can then go.

        Shape(Slice(x, 1, end))  ->  Shape(x) - 1
    """
    x, sizes = node.inputs[0], node.outputs[0].sizes
    if x.producer is None or sizes is None or op.data_dependent(x) or any(user.op != "Shape" for user in x.users):
        return None
    return size_vector(op, sizes, inputs_only=True)
