from __future__ import annotations

from ...rule import Builder, Node, Replacement, rule
from ..blocks import RESHAPING, full


@rule(*RESHAPING, "Slice", "Gather", "Transpose", "Expand", "Tile", "Cast", phase="simplify")
def simplify_fills(node: Node, op: Builder) -> Replacement:
    """Makes a part, a rearrangement or a cast of a tensor that holds one value directly from that value.

    Slice(ConstantOfShape([n, 8]), 0, 3, axis=1)  ->  Expand(0, [n, 3])
    """
    x, result = node.inputs[0], node.outputs[0]
    if x.is_constant or (scalar := x.fill) is None or op.data_dependent(result) or result.dtype.kind not in "biuf":
        return None
    if node.op == "Cast" and result.dtype == "float64":
        return None  # The rule `float64` would put the Cast back.
    if any(value.name and value.sizes is None for value in node.inputs[1:]):
        return None
    return full(op, result.shape, scalar.astype(result.dtype))
