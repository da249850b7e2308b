"""The pools that TensorRT rejects or rounds differently."""

from __future__ import annotations

import math

from ....graph.spatial import pooling
from ....graph.spatial.emitter import Emitter
from ...capabilities import rejection
from ...rule import Builder, Decline, Node, Replacement, rule
from .operands import as_length, as_value, emitter, windows_of


def _windows(node: Node, op: Builder, g: Emitter) -> list[pooling.Window]:
    kernel = node.attrs["kernel_shape"]
    pairs = zip(windows_of(node, op, g, kernel), node.inputs[0].shape[2:], strict=True)
    return [
        pooling.WHOLE_AXIS if window.kernel == length and window.before == window.after == 0 else window
        for window, length in pairs
    ]


@rule("MaxPool")
def max_pool_indices(node: Node, op: Builder) -> Replacement:
    """Computes a MaxPool's indices, which TensorRT does not return.

    Along each axis, the windows are gathered and the lowest position that holds their maximum is kept. Ties therefore
    go to the first element, as in PyTorch. The work is the sum of the kernel's sides, not their product.

        y, i = MaxPool(x)   →   w = Gather(x, windows); y = ReduceMax(w); i = ReduceMin(Where(w < y, n, windows))
    """
    if node.output(1) is None:
        return None
    if node.attrs.get("storage_order"):
        raise Decline("the indices are in column-major order")
    x, g = node.inputs[0], emitter(op)
    values, indices = pooling.max_pool_with_indices(g, g.term(x), _windows(node, op, g))
    # ONNX counts through the whole tensor.
    planes = op.reshape(op.Range(0, x.shape[0] * x.shape[1], 1), [*x.shape[:2], *[1] * (x.rank - 2)])
    return values.value, op.Add(indices.value, op.Mul(planes, math.prod(x.shape[2:])))


@rule("MaxPool", "AveragePool")
def pool_windows(node: Node, op: Builder) -> Replacement:
    """Rewrites pools that are dilated, very large, or rounded up.

    With `ceil_mode`, TensorRT keeps a last window that starts in the padding, which ONNX and PyTorch drop; and an
    average that counts the padding must not count what hangs over beyond it. Both become a native pool that rounds
    down, with explicit padding. A dilated window, or one of 100,000 elements, is gathered and reduced axis by axis.

        MaxPool<kernel=2, stride=2, pads=[1, 1], ceil_mode=1>   →   MaxPool<kernel=2, stride=2, pads=[1, 1]>
    """
    counts_padding = bool(node.attrs.get("count_include_pad"))
    if node.output(1) or not (rejection(node, op.target) or (counts_padding and node.attrs.get("ceil_mode"))):
        return None
    x, g = node.inputs[0], emitter(op)
    if x.dtype.kind in "iu":
        return None
    if node.op == "AveragePool":
        return as_value(pooling.average_pool(g, g.term(x), _windows(node, op, g), counts_padding))
    return [pooling.max_pool(g, g.term(x), _windows(node, op, g)).value, None][: len(node.outputs)]


@rule("LpPool", only_if_rejected=True)
def lp_pool(node: Node, op: Builder) -> Replacement:
    """Writes an LpPool that TensorRT lacks, such as one with p above 2, as the root of a pooled sum.

    LpPool<p=3>(x)   →   Pow(AveragePool(Pow(Abs(x), 3)) × window, 1/3)
    """
    g, power = emitter(op), float(node.attrs.get("p", 2))
    sums = pooling.average_pool(g, g.term(op.Pow(op.Abs(node.inputs[0]), power)), _windows(node, op, g), True, 1)
    return op.Pow(sums.value, 1 / power)


@rule("MaxUnpool", name="max-unpool-scatter")
def max_unpool(node: Node, op: Builder) -> Replacement:
    """Writes MaxUnpool, which TensorRT lacks, as a ScatterElements into zeros.

    MaxUnpool(x, i)   →   Reshape(ScatterElements(zeros, Flatten(i), Flatten(x)))
    """
    x, indices, g = node.inputs[0], node.inputs[1], emitter(op)
    if (shape := node.input(2)) is not None:
        sizes = [g.Gather(g.term(shape), axis, axis=0) for axis in range(x.rank)]
        return as_value(pooling.max_unpool(g, g.term(x), g.term(indices), [], sizes))
    batch, channels, *counts = (as_length(op, g, size) for size in x.shape)
    windows = windows_of(node, op, g, node.attrs["kernel_shape"])
    image = [window.covered(count) for window, count in zip(windows, counts, strict=True)]
    return as_value(pooling.max_unpool(g, g.term(x), g.term(indices), [], [batch, channels, *image]))
