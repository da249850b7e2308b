"""Shapes of the operators that work element by element, move elements, select or reduce them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..ir import Decline, DType, Facts, Node, Shape, Value
from ..protos import numpy_type
from ..prover import Prover
from ..sizes import Size, follows_profile, product

Inference = Callable[[Node, Prover], "Facts | Sequence[Facts]"]

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
UNARY = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Ceil", "Celu", "Cos", "Cosh", "Elu"),
    *("Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Log", "Mish", "Neg", "Not"),
    *("Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Tan"),
    *("Tanh", "ThresholdedRelu"),
)
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "And", "Or", "Xor", "PRelu")
COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
REDUCTIONS = tuple(
    f"Reduce{kind}" for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
)
_LIKE_THEIR_INPUT = ("Softmax", "LogSoftmax", "Clip", "CumSum", "Trilu", "ScatterND", "ScatterElements")


def sizes_in(value: Value | None) -> Shape:
    if value is None or value.sizes is None:
        raise Decline("a size is not known")
    return value.sizes


def ints_in(value: Value | None) -> tuple[int, ...]:
    if value is None or value.ints is None:
        raise Decline("an axis or a step is not constant")
    return value.ints


def like(node: Node, shape: Sequence[Size]) -> Facts:
    return Facts(node.inputs[0].dtype, tuple(shape))


def broadcast(region: Prover, *shapes: Shape) -> Shape:
    def pair(a: Size, b: Size) -> Size:
        if a == b or b == 1 or a == 1:
            return b if a == 1 else a
        a, b = sorted((a, b), key=lambda size: (not isinstance(size, int), not follows_profile(size)))
        if region.bounds(a)[0] > 1 or region.equal(a, b):
            return a
        return b if region.bounds(b)[0] > 1 else region.select(region.is_equal(a, 1), b, a)

    rank = max(map(len, shapes))
    return tuple(reduce(pair, sizes) for sizes in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True))


def common_type(node: Node) -> DType:
    """The type in which an element-wise node computes. Where its operands differ, PyTorch's promotion decides."""
    operands = {"Pow": node.inputs[:1], "Where": node.inputs[1:]}.get(node.op, node.inputs)
    if all(value.dtype == operands[0].dtype for value in operands):
        return operands[0].dtype

    def standing(value: Value) -> tuple[int, bool]:
        return {"b": 0, "i": 1, "u": 1}.get(value.dtype.kind, 2), value.rank > 0

    best = max(map(standing, operands))
    types = {value.dtype for value in operands if standing(value) == best}
    if len(types) > 1 and {dtype.itemsize for dtype in types} == {2} and best[0] == 2:
        return np.dtype(np.float32)
    return np.result_type(*types) if best[0] < 2 else max(types, key=lambda dtype: dtype.itemsize)


def _elementwise(node: Node, region: Prover) -> Facts:
    dtype = BOOL if node.op in COMPARISONS else common_type(node)
    return Facts(dtype, broadcast(region, *(value.shape for value in node.inputs)))


@dataclass(frozen=True)
class Run:
    """The positions `start`, `start + step`, … along one axis, `count` in all."""

    start: Size
    count: Size
    step: int = 1


def run_of(region: Prover, length: Size, start: Size, end: Size, step: int) -> Run:
    """What Slice takes of an axis."""

    def position(index: Size, low: int, high: Size) -> Size:
        if region.bounds(index)[0] >= 1 << 61:
            return high
        if region.bounds(index)[1] <= -1 << 61:
            return low
        index = region.select(region.is_less(index, 0), index + length, index)
        return region.minimum(region.maximum(index, low), high)

    if step > 0:
        first, last = position(start, 0, length), position(end, 0, length)
        return Run(first, region.maximum((last - first + step - 1) // step, 0), step)
    first, last = position(start, 0, length - 1), position(end, -1, length - 1)
    return Run(first, region.minimum(region.maximum((first - last - step - 1) // -step, 0), length), step)


def slice_runs(node: Node) -> dict[int, Run]:
    """What a Slice takes of each axis that it names."""
    x, starts, ends = node.inputs[0], sizes_in(node.inputs[1]), sizes_in(node.inputs[2])
    axes = ints_in(node.inputs[3]) if node.input(3) else range(len(starts))
    steps = ints_in(node.inputs[4]) if node.input(4) else [1] * len(starts)
    return {
        axis % x.rank: run_of(node.body.region, x.shape[axis], start, end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }


def _slice(node: Node, region: Prover) -> Facts:
    shape = node.inputs[0].shape
    try:
        runs = slice_runs(node)
    except Decline:
        return like(node, [region.unknown(0, size) for size in shape])
    return like(node, [runs[axis].count if axis in runs else size for axis, size in enumerate(shape)])


def _reshape(node: Node, region: Prover) -> Facts:
    x, sizes = node.inputs[0], list(sizes_in(node.inputs[1]))
    for axis, size in enumerate(sizes):
        if not node.attrs.get("allowzero") and region.bounds(size)[0] <= 0 and size != -1 and axis < x.rank:
            sizes[axis] = region.select(region.is_equal(size, 0), x.shape[axis], size)
    open_axes = [axis for axis, size in enumerate(sizes) if region.bounds(size)[0] < 0]
    for axis in open_axes:
        if x.facts.shape is None or len(open_axes) > 1:
            sizes[axis] = region.unknown()
        else:
            sizes[axis] = product(x.shape) // product(sizes[:axis] + sizes[axis + 1 :])
    return like(node, sizes)


def _flatten(node: Node, _: Prover) -> Facts:
    shape, axis = node.inputs[0].shape, node.attrs.get("axis", 1)
    return like(node, [product(shape[:axis]), product(shape[axis:])])


def _squeeze(node: Node, region: Prover) -> Facts:
    shape = node.inputs[0].shape
    if node.input(1):
        axes = {axis % len(shape) for axis in ints_in(node.inputs[1])}
        return like(node, [size for axis, size in enumerate(shape) if axis not in axes])
    if not all(isinstance(region.is_equal(size, 1), int) for size in shape):
        return Facts(node.inputs[0].dtype)
    return like(node, [size for size in shape if not region.equal(size, 1)])


def _unsqueeze(node: Node, _: Prover) -> Facts:
    shape, axes = list(node.inputs[0].shape), ints_in(node.inputs[1])
    for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return like(node, shape)


def permutation(node: Node) -> list[int]:
    rank = node.inputs[0].rank
    return [axis % rank for axis in node.attrs.get("perm", range(rank)[::-1])]


def _concat(node: Node, _: Prover) -> Facts:
    columns = list(zip(*(value.shape for value in node.inputs), strict=True))
    shape = [min(sizes, key=lambda size: (not isinstance(size, int), not follows_profile(size))) for sizes in columns]
    shape[node.attrs["axis"]] = sum(columns[node.attrs["axis"]])
    return like(node, shape)


def _split(node: Node, region: Prover) -> list[Facts]:
    x = node.inputs[0]
    axis, parts = node.attrs.get("axis", 0) % x.rank, len(node.outputs)
    chunk = (x.shape[axis] + parts - 1) // parts
    even = [*[chunk] * (parts - 1), x.shape[axis] - chunk * (parts - 1)]
    counts = [region.maximum(count, 0) for count in (sizes_in(node.inputs[1]) if node.input(1) else even)]
    return [like(node, [*x.shape[:axis], count, *x.shape[axis + 1 :]]) for count in counts]


def _gather(node: Node, _: Prover) -> Facts:
    x, indices = node.inputs
    axis = node.attrs.get("axis", 0) % x.rank
    return like(node, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def _gather_nd(node: Node, _: Prover) -> Facts:
    x, indices = node.inputs
    if not isinstance(depth := indices.shape[-1], int):
        return Facts(x.dtype)
    return like(node, [*indices.shape[:-1], *x.shape[node.attrs.get("batch_dims", 0) + depth :]])


def pad_amounts(node: Node) -> list[tuple[Size, Size]]:
    """What a Pad adds before and after each axis."""
    rank, pads = node.inputs[0].rank, sizes_in(node.inputs[1])
    axes = [axis % rank for axis in ints_in(node.inputs[3])] if node.input(3) else range(rank)
    named = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    return [named.get(axis, (0, 0)) for axis in range(rank)]


def reduced_axes(node: Node) -> list[int]:
    rank = node.inputs[0].rank
    axes = ints_in(node.inputs[1]) if node.input(1) else ()
    if node.op in ("ArgMax", "ArgMin"):
        axes = (node.attrs.get("axis", 0),)
    return sorted(axis % rank for axis in axes or (() if node.attrs.get("noop_with_empty_axes") else range(rank)))


def _reduce(node: Node, _: Prover) -> Facts:
    x, axes, keep = node.inputs[0], reduced_axes(node), node.attrs.get("keepdims", 1)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes)
    return Facts(x.dtype, shape) if node.op in REDUCTIONS else Facts(INT64, shape, span=(0, x.shape[axes[0]] - 1))


def _top_k(node: Node, region: Prover) -> list[Facts]:
    shape, axis = list(node.inputs[0].shape), node.attrs.get("axis", -1)
    length, count = shape[axis], sizes_in(node.inputs[1])[0]
    shape[axis] = count if follows_profile(count) else region.minimum(region.maximum(count, 0), length)
    return [like(node, shape), Facts(INT64, tuple(shape), span=(0, length - 1))]


def _range(node: Node, region: Prover) -> Facts:
    start, limit, step = (_whole_number(value) for value in node.inputs)
    return like(node, [region.maximum(-((start - limit) // step), 0)])


def _whole_number(value: Value) -> Size:
    """An integer scalar, also when it is held in a float that is exact for it."""
    if value.const is not None and value.dtype.kind == "f" and float(value.const.flat[0]).is_integer():
        return int(value.const.flat[0])
    cast = value.made_by("Cast")
    if cast and value.dtype in (np.float32, np.float64):
        size = sizes_in(cast.inputs[0])[0]
        if max(map(abs, cast.body.region.bounds(size))) <= 1 << 24:
            return size
    return sizes_in(value)[0]


def _extents(value: Value, region: Prover) -> Shape:
    """A shape that is an input: no size in it can be negative."""
    return tuple(size if follows_profile(size) else region.maximum(size, 0) for size in sizes_in(value))


def _non_zero(node: Node, region: Prover) -> Facts:
    shape = node.inputs[0].shape
    longest = reduce(region.maximum, shape or (1,))
    return Facts(INT64, (len(shape), region.unknown(0, product(shape))), span=(0, longest - 1))


def _along_axis(node: Node) -> tuple[list[Size], int]:
    """The input's shape and the node's axis; with no axis, the input counts as flat."""
    shape = node.inputs[0].shape
    return (list(shape), node.attrs["axis"]) if "axis" in node.attrs else ([product(shape)], 0)


def _compress(node: Node, region: Prover) -> Facts:
    shape, axis = _along_axis(node)
    shape[axis] = region.unknown(0, shape[axis])
    return like(node, shape)


def _unique(node: Node, region: Prover) -> list[Facts]:
    shape, axis = _along_axis(node)
    length = shape[axis]
    count = shape[axis] = region.unknown(min(region.bounds(length)[0], 1), length)
    return [like(node, shape), *(Facts(INT64, (size,), span=(0, length)) for size in (count, length, count))]


def _suppression(node: Node, region: Prover) -> Facts:
    batch, classes, boxes = node.inputs[1].shape
    limit = node.inputs[2].sizes if node.input(2) else None
    kept = region.minimum(boxes, region.maximum(limit[0], 0)) if limit else boxes
    return Facts(INT64, (region.unknown(0, batch * classes * kept), 3), span=(0, math.inf))


def _one_hot(node: Node, _: Prover) -> Facts:
    shape = list(node.inputs[0].shape)
    shape.insert(node.attrs.get("axis", -1) % (len(shape) + 1), _whole_number(node.inputs[1]))
    return Facts(node.inputs[2].dtype, tuple(shape))


def shape_taken(node: Node) -> Shape:
    return node.inputs[0].shape[node.attrs.get("start", 0) : node.attrs.get("end")]


INFERENCES: dict[str, Inference] = {
    **dict.fromkeys((*UNARY, *_LIKE_THEIR_INPUT), lambda node, _: like(node, node.inputs[0].shape)),
    **dict.fromkeys((*ARITHMETIC, *COMPARISONS, "Where"), _elementwise),
    **dict.fromkeys(("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor"), _elementwise),
    **dict.fromkeys((*REDUCTIONS, "ArgMax", "ArgMin"), _reduce),
    "Cast": lambda node, _: Facts(numpy_type(node.attrs["to"]), node.inputs[0].facts.shape),
    "CastLike": lambda node, _: Facts(node.inputs[1].dtype, node.inputs[0].facts.shape),
    "Compress": _compress,
    "Concat": _concat,
    "ConstantOfShape": lambda node, region: Facts(node.outputs[0].fill.dtype, _extents(node.inputs[0], region)),
    "Expand": lambda node, r: like(node, broadcast(r, node.inputs[0].shape, _extents(node.inputs[1], r))),
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": lambda node, _: like(node, node.inputs[1].shape),
    "GatherND": _gather_nd,
    "NonMaxSuppression": _suppression,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "Pad": lambda n, _: like(n, [s + a + b for s, (a, b) in zip(n.inputs[0].shape, pad_amounts(n), strict=True)]),
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda node, _: Facts(INT64, (len(shape_taken(node)),)),
    "Size": lambda node, _: Facts(INT64, ()),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": lambda n, r: like(n, [a * b for a, b in zip(n.inputs[0].shape, _extents(n.inputs[1], r), strict=True)]),
    "TopK": _top_k,
    "Transpose": lambda node, _: like(node, [node.inputs[0].shape[axis] for axis in permutation(node)]),
    "Unique": _unique,
    "Unsqueeze": _unsqueeze,
}
