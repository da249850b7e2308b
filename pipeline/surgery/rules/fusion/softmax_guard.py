from __future__ import annotations

import numpy as np

from ...rule import Builder, Node, Replacement, Value, rule
from ..simplify.views import RESHAPING


@rule("MatMul", phase="simplify")
def move_softmax_guard(node: Node, op: Builder) -> Replacement:
    """Takes the exporter's NaN guard out from between attention's Softmax and its second product.

    TensorRT fuses attention only where nothing stands between the two. The guard zeroes rows in which every key is
    masked. A finite mask leaves no such NaN, so it goes; otherwise the rows are zeroed after the product.

        MatMul(Where(IsNaN(p), 0, p), v)  ->  MatMul(p, v)
    """
    guard = node.inputs[0].made_by("Where")
    test = guard.inputs[0].made_by("IsNaN") if guard else None
    if guard is None or test is None or guard.inputs[1].fill != 0 or test.inputs[0] is not guard.inputs[2]:
        return None
    weights = guard.inputs[2]
    softmax = weights.made_by("Softmax")
    if softmax is None or softmax.attrs.get("axis", -1) % weights.rank != weights.rank - 1:
        return None
    if not op.same_shape(weights.shape, guard.outputs[0].shape):
        return None
    result = op.copy(node, [weights, node.inputs[1]])[0]
    masking = softmax.inputs[0].made_by("Add")
    if masking and masking.inputs[0].made_by("MatMul") and _is_finite(masking.inputs[1]):
        return result
    return op.Where(op.IsNaN(result), 0, result)


def _is_finite(mask: Value) -> bool:
    while view := mask.made_by(*RESHAPING, "Expand", "Slice"):
        mask = view.inputs[0]
    choice = mask.made_by("Where")
    parts = [part.const if part.is_constant else part.fill for part in (choice.inputs[1:] if choice else [mask])]
    return all(part is not None and bool(np.isfinite(part).all()) for part in parts)
