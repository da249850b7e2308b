"""Ranks and axes that TensorRT wants spelt another way."""

from __future__ import annotations

import numpy as np

from ....graph.shapes.layout import pad_amounts
from ...capabilities import REDUCTIONS, rejection
from ...capabilities.axes import pads_by_negative_constant
from ...rule import Builder, Decline, Node, Replacement, Size, Value, rule

_INT64_MIN = np.iinfo(np.int64).min


@rule("Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", only_if_rejected=True)
def vector_as_row(node: Node, op: Builder) -> Replacement:
    """Gives a 1-D Softmax or ArgMax a leading axis, since TensorRT needs two.

    Softmax(x: [n])   →   Squeeze(Softmax<axis=1>(Unsqueeze(x, 0)), 0)
    """
    if node.inputs[0].rank != 1:
        return None
    return op.Squeeze(op.call(node.op, op.Unsqueeze(node.inputs[0], [0]), **node.attrs | {"axis": 1}), [0])


@rule(*REDUCTIONS.split(), only_if_rejected=True)
def reduce_scalar(node: Node, op: Builder) -> Replacement:
    """Gives a reduction of a 0-d tensor an axis to reduce, since TensorRT needs one.

    ReduceSum(x: [])   →   ReduceSum<keepdims=0>(Unsqueeze(x, 0), 0)
    """
    return op.call(node.op, op.Unsqueeze(node.inputs[0], [0]), [0], keepdims=0) if node.inputs[0].rank == 0 else None


@rule("Slice", only_if_rejected=True)
def slice_axes(node: Node, op: Builder) -> Replacement:
    """Names the axes of a Slice that leaves them out. TensorRT takes that to mean all axes, and ONNX the first ones.

    Slice(x, starts=[1], ends=[3])   →   Slice(x, starts=[1], ends=[3], axes=[0])
    """
    count = node.inputs[1].shape[0]
    if node.input(3) is not None or not isinstance(count, int):
        return None
    return op.Slice(*node.inputs[:3], list(range(count)), node.input(4))


@rule("Slice", phase="finish")
def reverse_slice_end(node: Node, op: Builder) -> Replacement:
    """Raises a Slice's end from the lowest int64 by one, which selects the same elements.

    `flip` is exported with that end. TensorRT's shape arithmetic overflows on it, and in a large graph the build then
    fails at some later layer.

        Slice(x, starts=-1, ends=-2⁶³, steps=-1)   →   Slice(x, starts=-1, ends=-2⁶³ + 1, steps=-1)
    """
    ends = node.inputs[2].const
    if ends is None or _INT64_MIN not in ends:
        return None
    return op.Slice(*node.inputs[:2], np.maximum(ends, _INT64_MIN + 1), *node.inputs[3:])


@rule("Pad", only_if_rejected=True)
def pad_axes(node: Node, op: Builder) -> Replacement:
    """Spreads the padding of computed axes over all axes, since TensorRT 10.3 needs a Pad's axes to be constant.

    Pad(x, pads, axes)   →   Pad(x, Where([0, 1, ...] == axes, pads, 0))
    """
    x, pads, axes = node.inputs[0], node.inputs[1], node.input(3)
    if axes is None or axes.const is not None or not isinstance(count := axes.shape[0], int):
        return None
    axes = op.Mod(op.cast(axes, np.int64), x.rank)
    places = op.Concat(axes, op.Add(axes, x.rank), axis=0)
    # TensorRT's shape arithmetic is 1-D, so each amount is placed by a step of its own.
    spread = op.constant([0] * 2 * x.rank)
    for index in range(2 * count):
        spread = op.Where(
            op.Equal(list(range(2 * x.rank)), op.Gather(places, [index])), op.Gather(pads, [index]), spread
        )
    return op.Pad(x, spread, node.input(2), **node.attrs)


@rule("Pad")
def crop_before_padding(node: Node, op: Builder) -> Replacement:
    """Does the cropping of a Pad with a Slice.

    TensorRT 10.3 rejects a negative constant in a Pad. And where a Pad reflects, repeats or wraps, ONNX Runtime
    crops and then pads what is left, while TensorRT makes one slice of both, and reads the uncropped tensor.

        Pad<mode="wrap">(x, [-1, 2])   →   Pad<mode="wrap">(Slice(x, 1:), [0, 2])
    """
    x, fills = node.inputs[0], node.attrs.get("mode", "constant") == "constant"
    if fills and not (pads_by_negative_constant(node) and rejection(node, op.target)):
        return None
    if node.inputs[1].sizes is None or op.data_dependent(node.inputs[1]):
        return None
    amounts = pad_amounts(node)
    if all(op.at_most(0, amount) for pair in amounts for amount in pair):
        return None
    crops = [(op.maximum(-before, 0), op.maximum(-after, 0)) for before, after in amounts]
    added = [op.maximum(pair[side], 0) for side in (0, 1) for pair in amounts]
    if fills and not all(op.at_most(sum(crop), length) for crop, length in zip(crops, x.shape, strict=True)):
        # A crop that passes the far end takes some of the padding there.
        return _cropped(op, op.Pad(x, added, node.input(2)), crops)
    return op.Pad(_cropped(op, x, crops), added, node.input(2), **node.attrs)


def _cropped(op: Builder, x: Value, crops: list[tuple[Size, Size]]) -> Value:
    for axis, (before, after) in enumerate(crops):
        if after == 0:
            x = x if before == 0 else op.slice(x, axis, before)
        else:
            x = op.slice(x, axis, before, -after if isinstance(after, int) else x.shape[axis] - after)
    return x


@rule("Squeeze", only_if_rejected=True)
def state_squeezed_axes(node: Node, op: Builder) -> Replacement:
    """Names the axes of a Squeeze of a dynamic shape, which classic TensorRT does not work out.

    An axis that is 1 only at some sizes stays, as it does in TensorRT-RTX. The `fix` check finds where that matters.

        Squeeze(x: [n, 1])   →   Squeeze(x, [1])
    """
    x = node.inputs[0]
    if node.input(1) is not None:
        return None
    ones = [axis for axis, size in enumerate(x.shape) if op.equal(size, 1)]
    may_shrink = any(op.region.is_equal(size, 1) != 0 for axis, size in enumerate(x.shape) if axis not in ones)
    if may_shrink and node.outputs[0] in op.context.graph.outputs:
        raise Decline("its result has fewer axes at some sizes than at others", "name the axis: `squeeze(dim)`")
    return op.Squeeze(x, ones) if ones else x


@rule("EyeLike", only_if_rejected=True)
def eye_like(node: Node, op: Builder) -> Replacement:
    """Writes an EyeLike of a dynamic shape, which TensorRT lacks, as a comparison of two Ranges.

    EyeLike<k=1>(x: [n, m])   →   Cast(Equal(Range(n)[:, None] + 1, Range(m)))
    """
    (rows, columns), shift = node.inputs[0].shape, node.attrs.get("k", 0)
    diagonal = op.Equal(op.Unsqueeze(op.Range(shift, rows + shift, 1), [1]), op.Range(0, columns, 1))
    return op.cast(diagonal, node.outputs[0].dtype)
