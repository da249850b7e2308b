"""Hands classic TensorRT its own operators, in the forms that its layers and plugins compute rightly."""

from __future__ import annotations

import numpy as np

from ....graph.sizes import product
from ...capabilities import rejection
from ...native import CLASSIC_TARGET, is_native
from ...rule import Builder, Node, Replacement, Value, rule
from ..blocks import from_start, full, positions
from ..vision.deform_conv import deform_conv
from .roi_align import has_samples
from .scatter_reduce import scatter_by_rows
from .sorting import ranks
from .suppression import non_max_suppression

NATIVE_FORM = "native-form"
"""Marks a node that one of these rules built."""
_RANK_STEP = 2.0**-13
"""Ranks among as many boxes as the layer takes are then exact, and lie between 0 and 1 as scores do."""


def _is_due(node: Node, op: Builder) -> bool:
    return op.target == CLASSIC_TARGET and is_native(node) and NATIVE_FORM not in node.marks


def _marked(result: Value) -> Value:
    result.inputs[0].marks.add(NATIVE_FORM)
    return result


@rule("NonZero")
def native_nonzero(node: Node, op: Builder) -> Replacement:
    """Gives classic TensorRT's NonZero a mask in place of int64 values, which 10.3 does not list for it.

    NonZero(x: int64)  ->  NonZero(Cast<bool>(x))
    """
    x = node.inputs[0]
    return op.NonZero(op.cast(x, np.bool_)) if op.target == CLASSIC_TARGET and x.dtype == np.int64 else None


@rule("NonMaxSuppression")
def native_nms(node: Node, op: Builder) -> Replacement:
    """Keeps NMS for classic TensorRT's layer, and gives it each box's rank in place of its score.

    The layer orders equal scores as it likes, mixes the classes in its result, and drops scores of 0 or less unless it
    is given a threshold. Distinct, positive ranks settle all three. Inside a Loop, NMS is spelled out.

        NonMaxSuppression(boxes, scores)  ->  NonMaxSuppression(boxes, rank of each score)
    """
    if not _is_due(node, op) or rejection(node, op.target):
        return None
    if any(body.owner and body.owner.op != "If" for body in node.body.scopes()):
        return non_max_suppression.rewrite(node, op)
    boxes, scores = node.inputs[:2]
    _, classes, count = scores.shape
    of_earlier_classes = op.Unsqueeze(op.cast(op.Mul(positions(op, classes), count), np.int32), [1])
    keys = op.Sub(1.0, op.Mul(op.cast(op.Add(ranks(op, scores), of_earlier_classes), np.float32), _RANK_STEP))
    if floor := node.input(4):
        keys = op.Where(op.Greater(scores, op.reshape(floor, [])), keys, 0.0)
    limit, overlap = node.input(2) or [0], node.input(3) or [0.0]
    return _marked(op.NonMaxSuppression(boxes, keys, limit, overlap, [_RANK_STEP], **node.attrs))


@rule("ScatterElements", "ScatterND")
def native_scatter(node: Node, op: Builder) -> Replacement:
    """Keeps a scatter that reduces for classic TensorRT's plugin, which is one kernel of atomic operations.

    The plugin takes only int64 indices that are not negative, and as many updates as the data has along every other
    axis. It checks neither. Any other scatter, and ScatterND, is first laid out as rows.

        ScatterND(data, index, updates, reduction="add")  ->  ScatterElements(rows of data, row of each update)
    """
    if not _is_due(node, op):
        return None
    data, indices, updates = node.inputs
    axis = node.attrs.get("axis", 0) % data.rank
    others = (other for other in range(data.rank) if other != axis)
    fits = node.op == "ScatterElements" and all(op.equal(data.shape[i], indices.shape[i]) for i in others)
    if not fits or data.dtype.kind == "b":
        return scatter_by_rows(op, node, _by_plugin)
    return _marked(op.ScatterElements(data, from_start(op, indices, data.shape[axis]), updates, **node.attrs))


def _by_plugin(op: Builder, data: Value, depth: int, slots: Value, rows: Value, reduction: str) -> Value:
    table = op.reshape(data, [product(data.shape[:depth]), rows.shape[1]])
    indices = op.Expand(op.Unsqueeze(slots, [1]), list(rows.shape))
    return op.reshape(_marked(op.ScatterElements(table, indices, rows, axis=0, reduction=reduction)), data.shape)


@rule("RoiAlign")
def native_roi_align(node: Node, op: Builder) -> Replacement:
    """Keeps RoIAlign for classic TensorRT's plugin.

    The parser takes a missing sampling ratio for 1, where ONNX samples adaptively. The plugin divides by zero for a box
    that is too thin for one sample, where the result is 0.

        RoiAlign(x, boxes, images)  ->  Where(box has samples, RoiAlign(x, boxes, images), 0)
    """
    if not _is_due(node, op):
        return None
    ratio = node.attrs.get("sampling_ratio", 0)
    if ratio or node.attrs.get("coordinate_transformation_mode", "half_pixel") != "half_pixel":
        return _marked(op.copy(node, node.inputs, sampling_ratio=ratio)[0])
    x, boxes, images = node.inputs
    sampled = has_samples(op, node)
    # ONNX Runtime, which checks the graph, raises an error on an inverted box.
    pooled = _marked(op.copy(node, [x, op.Where(sampled, boxes, 0.0), images], sampling_ratio=0)[0])
    return op.Where(op.Unsqueeze(sampled, [2, 3]), pooled, 0.0)


@rule("DeformConv")
def native_deform_conv(node: Node, op: Builder) -> Replacement:
    """Keeps DeformConv for classic TensorRT's plugin, where both axes have one stride, padding and dilation.

    The plugin takes those of the height for the width's, so any other is spelled out, as are those that are not 2-D.
    The parser needs a bias where there is a mask.

        DeformConv(x, w, offset, "", mask)  ->  DeformConv(x, w, offset, zeros, mask)
    """
    if not _is_due(node, op):
        return None
    x, weight, offset = node.inputs[:3]
    if x.rank != 4 or any(len(set(node.attrs.get(name, ()))) > 1 for name in ("strides", "pads", "dilations")):
        return deform_conv.rewrite(node, op)
    bias, mask = node.input(3), node.input(4)
    if mask and not bias:
        bias = full(op, weight.shape[:1], 0, x.dtype)
    return _marked(op.copy(node, [x, weight, offset, *filter(None, (bias, mask))])[0])


@rule("CumSum", phase="finish")
def counting_by_doubling(node: Node, op: Builder) -> Replacement:
    """Takes a CumSum of integers in log(n) additions, for classic TensorRT.

    Before 10.8, its parser makes a CumSum a loop with one turn for each element. Masks whose size was removed, sorts
    and `unique` all count this way, and need no loop for it.

        CumSum(x)  ->  x += x shifted by 1, x += x shifted by 2, x += x shifted by 4, ...
    """
    x, axes = node.inputs[0], node.inputs[1].ints
    if op.target != CLASSIC_TARGET or axes is None or x.dtype.kind != "i":
        return None
    axis = axes[0] % x.rank
    longest = op.bounds(x.shape[axis])[1]
    # A sum over one element is there to keep a size on the GPU.
    if not 1 < longest <= np.iinfo(np.int32).max:
        return None
    sums, step = x, 1
    while step < longest:
        if node.attrs.get("reverse"):
            shifted = op.slice(op.Pad(sums, [0, step], None, [axis]), axis, step)
        else:
            shifted = op.slice(op.Pad(sums, [step, 0], None, [axis]), axis, 0, -step)
        sums, step = op.Add(sums, shifted), 2 * step
    return op.Sub(sums, x) if node.attrs.get("exclusive") else sums
