from __future__ import annotations

from ...rule import Builder, Node, Replacement, rule
from .mask_elements import Elements


@rule("Where", phase="simplify")
def needless_mask(node: Node, op: Builder) -> Replacement:
    """Removes an attention mask that hides nothing at any declared size.

    Libraries build one while they are traced, where they would pass none in an ordinary call.

        Softmax(Where(Range(0, n) >= 0, scores, -inf))  ->  Softmax(scores)
    """
    condition, result = node.inputs[0], node.outputs[0]
    if not all(user.op == "Softmax" for user in result.users):
        return None
    elements = Elements(op)
    truth = elements.truth(condition, elements.anywhere(condition))
    scores = node.inputs[1 if truth else 2]
    return scores if truth is not None and op.same_shape(scores.shape, result.shape) else None
