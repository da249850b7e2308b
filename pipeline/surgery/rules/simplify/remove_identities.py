from __future__ import annotations

from ....graph.shapes.control import may_have_no_rows
from ....graph.shapes.layout import pad_amounts, permutation, slice_runs
from ...rule import Builder, Node, Replacement, Value, rule

_SAME_IF_SHAPE_IS = ("Reshape", "Expand", "Flatten", "Squeeze", "Unsqueeze", "Tile", "Split")
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": True, "Or": False}
_SINGLE = ("Concat", "Sum", "Mean", "Min", "Max")


@rule(
    *("Identity", "Cast", "CastLike", "Dropout", "Slice", "Pad", "Transpose", "Where", "Not", "Clip"),
    *(*_SAME_IF_SHAPE_IS, *_NEUTRAL, *_SINGLE),
    phase="simplify",
)
def remove_identities(node: Node, op: Builder) -> Replacement:
    """Removes a node that changes nothing at any size in the profile.

    Such are a Cast to the same type, a Reshape or Expand to the same shape, a Slice of everything, `x * 1`, `x + 0`,
    Dropout outside training, a Where whose condition is constant, and an empty part of a Concat.

        Expand(x, Shape(x))  ->  x
    """
    x, result = node.inputs[0], node.outputs[0]
    if node.op == "Identity":
        return None if node.marks else x
    if node.op in _SINGLE and len(node.inputs) == 1:
        return x
    if node.op in ("Cast", "CastLike"):
        return op.cast(x, result.dtype) if x.dtype == result.dtype or node.op == "CastLike" else None
    if node.op == "Dropout":
        return x if not node.output(1) and (not node.input(2) or node.inputs[2].ints == (0,)) else None
    if node.op == "Concat":
        parts = [part for part in node.inputs if part.shape[node.attrs["axis"]] != 0]
        return op.Concat(*parts, axis=node.attrs["axis"]) if 0 < len(parts) < len(node.inputs) else None
    if node.op == "Not":
        return inner.inputs[0] if (inner := x.made_by("Not")) else None
    kept = _kept(node)
    return kept if kept and len(node.outputs) == 1 and op.same_shape(kept.shape, result.shape) else None


def _kept(node: Node) -> Value | None:
    """The input that the result equals, provided that their shapes agree."""
    x = node.inputs[0]
    if node.op in _NEUTRAL:
        if node.op in ("Add", "Mul", "And", "Or") and _is_neutral(x, node.op):
            return node.inputs[1]
        return x if _is_neutral(node.inputs[1], node.op) else None
    if node.op == "Where":
        return None if x.fill is None else node.inputs[1 if x.fill else 2]
    unchanged = node.op in _SAME_IF_SHAPE_IS and not (node.op == "Reshape" and may_have_no_rows(x))
    if node.op == "Slice":
        unchanged = all(run.step > 0 for run in slice_runs(node).values())
    elif node.op == "Pad":
        unchanged = all(amounts == (0, 0) for amounts in pad_amounts(node))
    elif node.op == "Transpose":
        unchanged = permutation(node) == list(range(x.rank))
    elif node.op == "Clip":
        unchanged = node.input(1) is None and node.input(2) is None
    return x if unchanged else None


def _is_neutral(operand: Value, operator: str) -> bool:
    """A weight that happens to be all zeros or ones stays: it may be refitted, and TensorRT fuses it for nothing."""
    is_weight = operand.from_file and any(size != 1 for size in operand.shape)
    return not is_weight and bool(operand.fill == _NEUTRAL[operator])
