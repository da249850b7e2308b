"""How each operator runs on padded rows. One that is absent here, or that declines, keeps the exact size."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .....graph.shapes.layout import ARITHMETIC, COMPARISONS, UNARY, reduced_axes, shape_taken
from .....graph.sizes import product
from ....rule import Decline, Node, Value
from ...blocks import extreme, is_float
from ..sorting import sort_order_along
from . import indexing
from .rows import Handler, Rows

_BY_SAMPLE = (
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "GridSample"),
    *("BatchNormalization", "InstanceNormalization", "GroupNormalization"),
)
_ELEMENTWISE = (*UNARY, *ARITHMETIC, *COMPARISONS, "Where", "Cast", "Clip", "IsNaN", "IsInf")


def _copy(node: Node, rows: Rows, inputs: Iterable[Value] | None = None) -> list[Value]:
    return rows.op.copy(node, list(map(rows.padded, node.inputs) if inputs is None else inputs))


def _require(condition: object, node: Node) -> None:
    if not condition:
        raise Decline(f"{node.op} mixes the rows")


def _elementwise(node: Node, rows: Rows) -> list[Value]:
    shape = node.outputs[0].shape
    for x in filter(lambda x: x.name, node.inputs):
        pairs = zip(reversed(x.shape), reversed(shape), strict=False)
        _require(all(own in (size, 1) for own, size in pairs if rows.involves(own) or rows.involves(size)), node)
    if node.op in ("Div", "Mod") and not is_float(node.inputs[1].dtype):
        return _copy(node, rows, [rows.padded(node.inputs[0]), rows.filled(node.inputs[1], 1)])
    return _copy(node, rows)


def _by_sample(node: Node, rows: Rows) -> list[Value]:
    _require(all(rows.axes(x) in ([], [0]) for x in (*node.inputs, *node.outputs)) and len(node.outputs) == 1, node)
    _require(rows.is_padded(node.inputs[0]) and not node.attrs.get("training_mode"), node)
    _require(all(rows.is_padded(x) == (node.op == "GridSample") for x in node.inputs[1:]), node)
    return _copy(node, rows)


def _along_other_axes(node: Node, rows: Rows) -> list[Value]:
    x = node.inputs[0]
    axis = node.attrs.get("axis", 0 if node.op == "Split" else -1) % x.rank
    mixed = range(axis, x.rank) if node.op in ("LayerNormalization", "RMSNormalization") else [axis]
    _require(rows.is_padded(x) and not set(mixed) & set(rows.axes(x)), node)
    return _copy(node, rows)


def _softmax(node: Node, rows: Rows) -> list[Value]:
    x = node.inputs[0]
    return _copy(node, rows, [rows.filled(x, -np.inf, [node.attrs.get("axis", -1) % x.rank])])


def _cumulative_sum(node: Node, rows: Rows) -> list[Value]:
    return _copy(node, rows, [rows.filled(node.inputs[0], 0), node.inputs[1]])


def _top_k(node: Node, rows: Rows) -> list[Value]:
    x = node.inputs[0]
    axis = node.attrs.get("axis", -1) % x.rank
    if axis not in rows.axes(x):
        return _along_other_axes(node, rows)
    # Only a whole sort is stable, and so sure to put the padding after real values that tie with it.
    _require(node.outputs[0].shape[axis] == x.shape[axis], node)
    descending = bool(node.attrs.get("largest", 1))
    last = np.nan if is_float(x.dtype) and not descending else extreme(x.dtype, not descending)
    order = sort_order_along(rows.op, rows.filled(x, last, [axis]), axis, descending)
    return [rows.op.GatherElements(rows.padded(x), order, axis=axis), order]


def _reduce(node: Node, rows: Rows) -> list[Value]:
    op, x, axes = rows.op, node.inputs[0], reduced_axes(node)
    if node.op.endswith(("Max", "Min")) or node.op == "ReduceLogSumExp":
        _require(x.dtype.kind != "b" and not node.attrs.get("select_last_index"), node)
        neutral = extreme(x.dtype, node.op.endswith("Min"))
    else:
        neutral = np.array(node.op == "ReduceProd", x.dtype)
    filled = rows.filled(x, neutral, axes)
    if node.op != "ReduceMean" or not set(axes) & set(rows.axes(x)):
        return _copy(node, rows, [filled, *node.inputs[1:]])
    total = op.ReduceSum(filled, axes, keepdims=node.attrs.get("keepdims", 1))
    number = rows.real_size(product(x.shape[axis] for axis in axes))
    return [op.Div(total, op.cast(number if is_float(x.dtype) else op.Max(number, 1), x.dtype))]


def _matrix_product(node: Node, rows: Rows) -> list[Value]:
    a, b = node.inputs[:2]
    inner_a = 0 if node.attrs.get("transA") else a.rank - 1
    inner_b = 1 if node.attrs.get("transB") else max(b.rank - 2, 0)
    if inner_a in rows.axes(a) or inner_b in rows.axes(b):
        _require(a.shape[inner_a] == b.shape[inner_b], node)
    batches = zip(reversed(a.shape[:-2]), reversed(b.shape[:-2]), strict=False)
    _require(all(x == y or 1 in (x, y) for x, y in batches if rows.involves(x) or rows.involves(y)), node)
    operands = [rows.filled(a, 0, [inner_a]), rows.filled(b, 0, [inner_b]), *map(rows.padded, node.inputs[2:])]
    return _copy(node, rows, operands)


def _reshape(node: Node, rows: Rows) -> Value:
    """The real rows stay in front if, before and after, the same elements lie ahead of the one padded axis."""
    x, result = node.inputs[0], node.outputs[0]
    before, after = rows.axes(x), rows.axes(result)
    _require(len(before) == len(after) == 1, node)
    _require(rows.op.equal(product(x.shape[: before[0]]), product(result.shape[: after[0]])), node)
    _require(product(x.shape) == product(result.shape), node)
    return rows.op.reshape(rows.padded(x), rows.full_shape(result))


def _same_axes(node: Node, rows: Rows) -> list[Value]:
    _require(len(rows.axes(node.inputs[0])) == len(rows.axes(node.outputs[0])), node)
    return _copy(node, rows)


def _expand(node: Node, rows: Rows) -> Value:
    x, result = node.inputs[0], node.outputs[0]
    _require(all(x.shape[axis] == result.shape[axis - x.rank] for axis in rows.axes(x)), node)
    pairs = zip(reversed(x.shape), reversed(result.shape), strict=False)
    _require(all(own in (size, 1) for own, size in pairs if rows.involves(size)), node)
    return rows.op.Expand(rows.padded(x), rows.full_shape(result))


def _constant_of_shape(node: Node, rows: Rows) -> Value:
    return rows.op.ConstantOfShape(rows.full_shape(node.outputs[0]), **node.attrs)


def _range(node: Node, rows: Rows) -> Value:
    op, result = rows.op, node.outputs[0]
    steps = op.cast(op.Range(0, rows.full_size(result.shape[0]), 1), result.dtype)
    return op.Add(op.Mul(steps, node.inputs[2]), node.inputs[0])


def _shape(node: Node, rows: Rows) -> Value:
    op = rows.op
    if node.op == "Size":
        return rows.real_size(product(node.inputs[0].shape))
    return op.Concat(*(op.Unsqueeze(rows.real_size(size), [0]) for size in shape_taken(node)), axis=0)


def _non_zero(node: Node, rows: Rows) -> Value:
    op, x = rows.op, node.inputs[0]
    return op.NonZero(rows.filled(x, False, stand_in=op.cast(rows.padded(x), np.bool_)))


def _suppression(node: Node, rows: Rows) -> Value:
    op, (boxes, scores) = rows.op, node.inputs[:2]
    _require(rows.axes(boxes) == [1] and rows.axes(scores) == [2], node)
    floor = node.input(4)
    lifted = rows.padded(scores) if floor else op.Max(rows.padded(scores), np.finfo(np.float32).min)
    operands = [rows.filled(boxes, 0), rows.filled(scores, -np.inf, stand_in=lifted), node.input(2), node.input(3)]
    return op.NonMaxSuppression(*operands, floor or [-np.inf], **node.attrs)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(_BY_SAMPLE, _by_sample),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "Split"), _along_other_axes),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin"), _reduce),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"), _reduce),
    **dict.fromkeys(("MatMul", "Gemm"), _matrix_product),
    **dict.fromkeys(("Reshape", "Flatten"), _reshape),
    **dict.fromkeys(("Transpose", "Squeeze", "Unsqueeze"), _same_axes),
    **dict.fromkeys(("Shape", "Size"), _shape),
    "ConstantOfShape": _constant_of_shape,
    "CumSum": _cumulative_sum,
    "Expand": _expand,
    "NonMaxSuppression": _suppression,
    "NonZero": _non_zero,
    "Range": _range,
    "TopK": _top_k,
    **indexing.HANDLERS,
}
