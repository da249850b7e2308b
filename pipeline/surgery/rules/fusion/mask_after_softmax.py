from __future__ import annotations

from ...rule import Builder, Node, Replacement, rule

NEGLIGIBLE = -1e4
"""A score this low gets a weight of exactly 0 beside any score above -9,800."""


@rule("MatMul", phase="simplify")
def mask_after_softmax(node: Node, op: Builder) -> Replacement:
    """Moves a second masking of attention's weights, as in a Conformer, to after the product with the values.

    TensorRT does not fuse attention with that mask inside it. Where the scores were already masked with -10,000 or
    less, it only changes rows in which every key is masked, and those can be zeroed afterwards.

        MatMul(Where(m, 0, Softmax(Where(m, -inf, s))), v)  ->  Where(all(m), 0, MatMul(Softmax(Where(m, -inf, s)), v))
    """
    second = node.inputs[0].made_by("Where")
    if second is None or min(value.rank for value in node.inputs) < 2:
        return None
    mask = second.inputs[0]
    hidden = 1 if second.inputs[1].fill == 0 else 2
    weights = second.inputs[3 - hidden]
    softmax = weights.made_by("Softmax")
    first = softmax.inputs[0].made_by("Where") if softmax else None
    if softmax is None or first is None or first.inputs[0] is not mask or second.inputs[hidden].fill != 0:
        return None
    low = first.inputs[hidden].fill
    if low is None or not low <= NEGLIGIBLE or softmax.attrs.get("axis", -1) % weights.rank != weights.rank - 1:
        return None
    if not mask.rank or not op.same_shape(weights.shape, second.outputs[0].shape):
        return None
    flags = op.cast(mask, weights.dtype)
    row = op.Greater(op.call("ReduceMin" if hidden == 1 else "ReduceMax", flags, [-1]), 0)
    result = op.copy(node, [weights, node.inputs[1]])[0]
    return op.Where(row, 0, result) if hidden == 1 else op.Where(row, result, 0)
