"""Ranks and axes that TensorRT wants spelt another way."""

from __future__ import annotations

import numpy as np

from ...capabilities import REDUCTIONS
from ...rule import Builder, Node, Replacement, rule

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
    """Does the cropping of a reflecting, edge or wrapping Pad in a step of its own.

    ONNX Runtime crops and then pads what is left. TensorRT makes one slice of both, and reads the uncropped tensor.

        Pad<mode="wrap">(x, [-1, 2])   →   Pad<mode="wrap">(Pad(x, [-1, 0]), [0, 2])
    """
    amounts, axes = node.inputs[1].sizes, node.input(3)
    if node.attrs.get("mode", "constant") == "constant" or amounts is None or op.data_dependent(node.inputs[1]):
        return None
    if all(op.at_most(0, amount) for amount in amounts):
        return None
    cropped = op.Pad(node.inputs[0], [op.minimum(amount, 0) for amount in amounts], None, axes)
    return op.Pad(cropped, [op.maximum(amount, 0) for amount in amounts], None, axes, **node.attrs)


@rule("EyeLike", only_if_rejected=True)
def eye_like(node: Node, op: Builder) -> Replacement:
    """Writes an EyeLike of a dynamic shape, which TensorRT lacks, as a comparison of two Ranges.

    EyeLike<k=1>(x: [n, m])   →   Cast(Equal(Range(n)[:, None] + 1, Range(m)))
    """
    (rows, columns), shift = node.inputs[0].shape, node.attrs.get("k", 0)
    diagonal = op.Equal(op.Unsqueeze(op.Range(shift, rows + shift, 1), [1]), op.Range(0, columns, 1))
    return op.cast(diagonal, node.outputs[0].dtype)
