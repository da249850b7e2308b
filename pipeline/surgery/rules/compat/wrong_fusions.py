"""Forms that classic TensorRT is reported to merge or fuse into something else."""

from __future__ import annotations

from ....graph.walking import before, consumers
from ...capabilities import CLASSIC, TARGETS
from ...rule import Builder, Node, Replacement, Value, rule

_COPIES = ("Cast", "Identity")


@rule("CumSum", phase="finish")
def separate_cumsums(node: Node, op: Builder) -> Replacement:
    """Gives a CumSum an input of its own, where another sums the same tensor on another axis or in another direction.

    From 10.8, TensorRT takes the two for one, and both give the same result. DETR's positional encoding has such a
    pair. A zero at the end changes no sum, and makes a tensor of another shape, which nothing can merge.

        CumSum(x, 1), CumSum(x, 2)  ->  Slice(CumSum(Pad(x), 1)), CumSum(x, 2)
    """
    x, axes = node.inputs[0], node.inputs[1].ints
    # Sums of sizes are worked out on the CPU.
    if not TARGETS[op.target] & CLASSIC or axes is None or x.sizes is not None:
        return None
    if all(_kind(other) == _kind(node) for other in _cumsums_of(before(x, _COPIES))):
        return None
    axis = axes[0] % x.rank
    padded = op.Pad(x, [0] * x.rank + [int(each == axis) for each in range(x.rank)])
    return op.slice(op.CumSum(padded, axis, **node.attrs), axis, 0, -1)


def _cumsums_of(x: Value) -> list[Node]:
    """Through casts too, since a precision may make them needless."""
    readers = [node for node in consumers(x) if node.inputs[0] is x]
    found = [node for node in readers if node.op == "CumSum"]
    return found + [other for node in readers if node.op in _COPIES for other in _cumsums_of(node.outputs[0])]


def _kind(cumsum: Node) -> object:
    x, axis = cumsum.inputs
    return (
        axis.ints[0] % x.rank if axis.ints else axis,
        cumsum.attrs.get("exclusive", 0),
        cumsum.attrs.get("reverse", 0),
    )


@rule("Clip", phase="finish")
def clip_after_linear(node: Node, op: Builder) -> Replacement:
    """Spells out a Clip from 0 that follows a linear layer, such as ReLU6.

    TensorRT 10.12 and 10.13 fuse it into the product as a plain ReLU, and lose the upper bound.

        Clip(Add(MatMul(x, w), b), 0, 6)  ->  Min(Relu(Add(MatMul(x, w), b)), 6)
    """
    x, low, high = node.inputs[0], node.input(1), node.input(2)
    if not TARGETS[op.target] & CLASSIC or not (low and high) or low.fill != 0 or x.dtype.kind != "f":
        return None
    added = x.made_by("Add")
    is_linear = x.made_by("Gemm") or (added and any(term.made_by("MatMul") for term in added.inputs))
    return op.Min(op.Relu(x), high) if is_linear else None
