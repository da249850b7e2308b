"""Logarithms of sums of exponentials, which the parser spells in the way that overflows or underflows."""

from __future__ import annotations

import numpy as np

from ....graph.floats import is_half
from ....graph.shapes.layout import reduced_axes
from ...rule import Builder, Node, Replacement, Value, rule


@rule("LogSoftmax", phase="finish", only_if_rejected=True)
def stable_log_softmax(node: Node, op: Builder) -> Replacement:
    """Computes LogSoftmax without passing through the probabilities.

    TensorRT takes the logarithm of a Softmax, which is -inf for anything below about -17 in fp16, and -103 in fp32.
    This form fuses into one kernel too.

        LogSoftmax(x)   →   s - Log(ReduceSum(Exp(s))),  where s = x - ReduceMax(x)
    """
    x, axes = _widened(op, node.inputs[0]), [node.attrs.get("axis", -1)]
    shifted = op.Sub(x, op.ReduceMax(x, axes))
    return op.cast(op.Sub(shifted, op.Log(op.ReduceSum(op.Exp(shifted), axes))), node.outputs[0].dtype)


@rule("ReduceLogSumExp", phase="finish", only_if_rejected=True)
def stable_log_sum_exp(node: Node, op: Builder) -> Replacement:
    """Computes ReduceLogSumExp along its axes, about the largest element.

    The parser of classic TensorRT drops the axes and reduces the whole tensor. It also takes the exponential of the
    input as it is, which overflows above 88. An infinite maximum is not subtracted, so a masked row stays -inf.

        ReduceLogSumExp(x, axes)   →   m + Log(ReduceSum(Exp(x - m), axes)),  where m = ReduceMax(x, axes)
    """
    if not (axes := reduced_axes(node)):
        return node.inputs[0]
    x = _widened(op, node.inputs[0])
    largest = op.ReduceMax(x, axes)
    shift = op.Where(op.IsInf(largest), 0.0, largest)
    result = op.Add(op.Log(op.ReduceSum(op.Exp(op.Sub(x, shift)), axes)), shift)
    return op.cast(result if node.attrs.get("keepdims", 1) else op.Squeeze(result, axes), node.outputs[0].dtype)


def _widened(op: Builder, x: Value) -> Value:
    return op.cast(x, np.float32) if is_half(x) or x.dtype.kind in "iu" else x
