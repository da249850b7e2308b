from __future__ import annotations

from ...rule import Builder, Node, Replacement, Value, rule
from ..blocks import RESHAPING

ABSORBING = -1e30
"""In float32, adding an attention score to anything this low gives the same number back."""


@rule("Add", phase="simplify")
def mask_by_selection(node: Node, op: Builder) -> Replacement:
    """Masks attention's scores with a Where, in place of adding zeros and minus infinity.

    TensorRT's fused attention takes a boolean mask as it is. For an added padding mask it first runs nine kernels.

        Softmax(scores + Where(keep, 0, -inf))  ->  Softmax(Where(keep, scores, -inf))
    """
    result = node.outputs[0]
    if not all(user.op == "Softmax" for user in result.users):
        return None
    for scores, mask in (node.inputs, node.inputs[::-1]):
        views, choice = _selection_behind(mask)
        if choice is None or not op.same_shape(scores.shape, result.shape):
            continue
        fills = [value.fill for value in choice.inputs[1:]]
        if any(fill is None for fill in fills) or max(fills) != 0 or not float(min(fills)) <= ABSORBING:
            continue
        condition = op.Expand(choice.inputs[0], list(choice.outputs[0].shape))
        for view in reversed(views):
            condition = op.copy(view, [condition, *view.inputs[1:]])[0]
        return op.Where(condition, *(scores if fill == 0 else fill for fill in fills))
    return None


def _selection_behind(mask: Value) -> tuple[list[Node], Node | None]:
    views = []
    while view := mask.made_by(*RESHAPING, "Expand", "Slice"):
        views.append(view)
        mask = view.inputs[0]
    return views, mask.made_by("Where")
