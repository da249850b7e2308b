"""Corners of arithmetic operators, in which the parser departs from ONNX."""

from __future__ import annotations

from functools import reduce

import numpy as np

from ....graph.shapes.layout import reduced_axes
from ...capabilities.arithmetic import has_crossed_bounds
from ...capabilities.axes import multiplies_vector_by_stack
from ...rule import Builder, Node, Replacement, rule


@rule("MatMul", only_if_rejected=True)
def vector_matmul(node: Node, op: Builder) -> Replacement:
    """Makes a row of a vector that multiplies a stack of matrices. The parser would drop the stack's axis.

    MatMul(v: [k], m: [b, k, n])   →   Squeeze(MatMul(Unsqueeze(v, 0), m), -2)
    """
    if not multiplies_vector_by_stack(node):
        return None
    return op.Squeeze(op.MatMul(op.Unsqueeze(node.inputs[0], [0]), node.inputs[1]), [-2])


@rule("Clip", only_if_rejected=True)
def crossed_clip(node: Node, op: Builder) -> Replacement:
    """Gives the upper bound where a Clip's bounds cross, as ONNX and PyTorch do. TensorRT's layer gives the lower.

    Clip(x, 2, 1)   →   Min(Max(x, 2), 1)
    """
    return op.Min(op.Max(*node.inputs[:2]), node.inputs[2]) if has_crossed_bounds(node) else None


@rule("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", only_if_rejected=True)
def reduce_no_axes(node: Node, op: Builder) -> Replacement:
    """Keeps the elementwise part of a reduction over no axes, which the parser takes for an Identity.

    ReduceL1<noop_with_empty_axes=1>(x)   →   Abs(x)
    """
    x = node.inputs[0]
    if x.rank == 0 or reduced_axes(node) or (node.op == "ReduceLogSum" and x.dtype.kind in "iu"):
        return None
    if node.op == "ReduceSumSquare":
        return op.Mul(x, x)
    return op.Log(x) if node.op == "ReduceLogSum" else op.Abs(x)


@rule("GlobalLpPool", only_if_rejected=True)
def global_lp_pool(node: Node, op: Builder) -> Replacement:
    """Takes the absolute value in a GlobalLpPool of odd order, which the parser leaves out.

    GlobalLpPool<p=3>(x)   →   Pow(ReduceSum(Pow(Abs(x), 3)), 1/3)
    """
    x, power = op.cast(node.inputs[0], np.float32), float(node.attrs.get("p", 2))
    sums = op.ReduceSum(op.Pow(op.Abs(x), power), list(range(2, x.rank)))
    return op.cast(op.Pow(sums, 1 / power), node.outputs[0].dtype)


@rule("LRN", only_if_rejected=True)
def local_response_norm(node: Node, op: Builder) -> Replacement:
    """Writes out an LRN that TensorRT's layer does not take: of an even or large size, say.

    LRN<size=4>(x)   →   x / (bias + alpha / 4 × Σ Slice(Pad(x²)))^beta
    """
    x, size = op.cast(node.inputs[0], np.float32), node.attrs["size"]
    squares = op.Pad(op.Mul(x, x), [(size - 1) // 2, size // 2], None, [1])
    total = reduce(op.Add, (op.slice(squares, 1, shift, shift + x.shape[1]) for shift in range(size)))
    base = op.Add(op.Mul(total, node.attrs.get("alpha", 1e-4) / size), node.attrs.get("bias", 1.0))
    return op.cast(op.Div(x, op.Pow(base, node.attrs.get("beta", 0.75))), node.outputs[0].dtype)


@rule("BatchNormalization", only_if_rejected=True)
def batch_statistics(node: Node, op: Builder) -> Replacement:
    """Writes out a batch norm that uses the batch's own statistics, which TensorRT lacks.

    BatchNormalization<training_mode=1>(x, s, b, ...)   →   (x - mean(x)) / Sqrt(variance(x) + epsilon) × s + b
    """
    if not node.attrs.get("training_mode"):
        return None
    x, scale, bias, *running = (op.cast(value, np.float32) for value in node.inputs)
    others = [axis for axis in range(x.rank) if axis != 1]
    mean = op.ReduceMean(x, others)
    centred = op.Sub(x, mean)
    variance = op.ReduceMean(op.Mul(centred, centred), others)
    normal = op.Div(centred, op.Sqrt(op.Add(variance, node.attrs.get("epsilon", 1e-5))))
    results = [op.Add(op.Mul(normal, op.Unsqueeze(scale, others)), op.Unsqueeze(bias, others))]
    momentum = node.attrs.get("momentum", 0.9)
    for old, new in zip(running, (mean, variance), strict=True):
        results.append(op.Add(op.Mul(old, momentum), op.Mul(op.Squeeze(new, others), 1 - momentum)))
    return [op.cast(new, old.dtype) if old.users else None for new, old in zip(results, node.outputs, strict=False)]
