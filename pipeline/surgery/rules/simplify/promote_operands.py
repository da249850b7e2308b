from __future__ import annotations

from ....graph.shapes.layout import ARITHMETIC, COMPARISONS, common_type
from ...rule import Builder, Node, Replacement, rule


@rule(*(operator for operator in ARITHMETIC if operator != "Pow"), *COMPARISONS, "Where", phase="simplify")
def promote_operands(node: Node, op: Builder) -> Replacement:
    """Casts operands of different types to the type in which PyTorch would compute.

    ONNX and TensorRT want one type on both sides. A float wins over an integer, and among floats or among integers a
    tensor wins over a 0-d one; only then does the wider type win. Ranks may differ: they broadcast as in PyTorch.

        Sub(image: uint8, mean: float32[3, 1, 1])  ->  Sub(Cast(image, float32), mean)
    """
    first = int(node.op == "Where")
    if len({value.dtype for value in node.inputs[first:]}) == 1:
        return None
    dtype = common_type(node)
    return op.copy(node, [*node.inputs[:first], *(op.cast(value, dtype) for value in node.inputs[first:])])
