"""Where TensorRT lets a size depend on the values of a tensor."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....graph.ir import SMALL
from ....graph.shapes.layout import slice_runs
from ....graph.sizes import product
from ...native import CLASSIC_TARGET
from ...rule import Body, Builder, Decline, Node, Replacement, Size, Value, rule
from ..blocks import flat, from_start, positions

SIZE_OPERANDS = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Loop": (0,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Slice": (1, 2),
    "Split": (1,),
    "Tile": (1,),
    "TopK": (1,),
}
_COUNTING = ("NonZero", "NonMaxSuppression", "Unique", "Compress")
_MOST_COUNTED = 1 << 20
KEEPS_ITS_SIZE = "keeps-its-size"
"""Marks a node whose count `fixed-size` must not try to remove."""


def _origins(value: Value, past_sums: bool = True) -> Iterator[Value]:
    """Goes back through small tensors, as TensorRT does for a size, to those that are neither shapes nor constants."""
    waiting, seen = [value], {value}
    while waiting:
        value = waiting.pop()
        if value.is_constant or not value.name or value.made_by("Shape", "Size"):
            continue
        if not past_sums and value.made_by("CumSum") and _is_small(value):
            continue
        node = value.producer
        if node is None or node.bodies or not _is_small(value):
            yield value
        else:
            waiting += [source for source in dict.fromkeys(node.inputs) if source not in seen]
            seen.update(node.inputs)


def _is_small(value: Value) -> bool:
    size = None if value.facts.shape is None else product(value.shape)
    return isinstance(size, int) and size <= SMALL


def _size_operands(node: Node) -> dict[int, Value]:
    return {index: value for index in SIZE_OPERANDS.get(node.op, ()) if (value := node.input(index))}


def takes_size_from_data(node: Node, op: Builder) -> bool:
    if not any(op.data_dependent(output) for output in node.outputs):
        return False
    return node.op in _COUNTING or any(next(_origins(value), None) for value in _size_operands(node).values())


@rule(*SIZE_OPERANDS, phase="finish")
def size_from_data(node: Node, op: Builder) -> Replacement:
    """Lets a size be computed from the values of any tensor.

    TensorRT works a size out on the host as far back as it can. It then demands a small input's values in the profile,
    and fails on a float, on the result of an If, and on a fixed tensor of more than 64 elements. It cannot go back past
    a CumSum, so one over a single element keeps the work on the GPU. For classic TensorRT, whose CumSum may be a loop,
    a size with known bounds is the length of a NonZero instead.

        Range(0, ReduceSum(x[7]))  ->  Range(0, CumSum(ReduceSum(x)))
    """
    if node.body.owner or not (node.op == "Loop" or any(op.data_dependent(output) for output in node.outputs)):
        return None
    inputs = list(node.inputs)
    for index, value in _size_operands(node).items():
        if next(_origins(value, past_sums=False), None):
            inputs[index] = _counted(op, value) or op.Squeeze(op.CumSum(op.Unsqueeze(value, [0]), 0), [0])
            op.assume(inputs[index], bounds=value.facts.span)  # type: ignore[arg-type]
    return None if inputs == node.inputs else op.copy(node, inputs)


@rule("Slice", phase="finish")
def moving_slice(node: Node, op: Builder) -> Replacement:
    """Reads by index where the data say where a Slice starts, and not how long it is.

    TensorRT takes the ends of a Slice for sizes, which the host must know. An index stays on the GPU.

        x[n : n + 4]  ->  Gather(x, n + Range(0, 4))
    """
    if node.body.owner or op.data_dependent(node.outputs[0]):
        return None
    if not any(next(_origins(value), None) for value in _size_operands(node).values()):
        return None
    x = node.inputs[0]
    for place, (axis, run) in enumerate(slice_runs(node).items()):
        start: Size | Value = run.start
        if op.data_dependent(run.start):
            length = op.Gather(op.Shape(x), axis)
            given = from_start(op, op.Gather(node.inputs[1], place), length)
            start = op.Min(op.Max(given, 0), length if run.step > 0 else op.Sub(length, 1))
        x = op.Gather(x, op.Add(op.Mul(positions(op, run.count), run.step), start), axis=axis)
    return x


def _counted(op: Builder, size: Value) -> Value | None:
    """One size as the length of a NonZero's result, which is how classic TensorRT expects to meet it."""
    low, high = op.value_bounds(size)
    if op.target != CLASSIC_TARGET or size.facts.shape not in ((), (1,)) or low < 0 or not 0 < high <= _MOST_COUNTED:
        return None
    found = op.NonZero(op.Less(positions(op, int(high), size.dtype), size))
    op.nodes[-1].marks.add(KEEPS_ITS_SIZE)
    return op.cast(op.reshape(op.Shape(found, start=1), size.shape), size.dtype)


@rule("Range", phase="simplify")
def integer_range(node: Node, op: Builder) -> Replacement:
    """Counts a Range of floats in integers, where its length depends on the data.

    TensorRT-RTX takes such a size to be as large as its type allows. That bound overflows on its way through a float,
    and the builder then fails at some later node, such as a Reshape or a Pad.

        Range(0.0, Cast(n), 1.0)  ->  Cast(Range(0, n, 1))
    """
    (start, limit, step), result = node.inputs, node.outputs[0]
    if result.dtype not in (np.float32, np.float64) or not op.data_dependent(result):
        return None
    if not step.is_constant or not (whole_step := _as_integer(op, step)):
        return None
    first, last = _as_integer(op, start), _as_integer(op, limit)
    if first and last:
        return op.cast(op.Range(first, last, whole_step), result.dtype)
    count = op.cast(op.Ceil(op.Div(op.Sub(limit, start), step)), np.int64)
    return op.Add(op.Mul(op.cast(op.Range(0, count, 1), result.dtype), step), start)


def _as_integer(op: Builder, number: Value) -> Value | None:
    if number.is_constant:
        return op.constant(number.array, np.int64) if float(number.array.item()).is_integer() else None
    cast = number.made_by("Cast")
    return op.cast(cast.inputs[0], np.int64) if cast and cast.inputs[0].dtype.kind in "iu" else None


@rule("If", phase="finish")
def open_if(node: Node, op: Builder) -> Replacement:
    """Takes apart an If whose branches hold what TensorRT builds only at the top level.

    That is a size that depends on the data, and on TensorRT-RTX another If, or a Loop with a condition or several
    carried values. Such a branch then always runs, and only the choice between the results is left.

        If(c, NonZero(a), NonZero(b))  ->  x = NonZero(a), y = NonZero(b), x or y by c
    """
    branches = [node.attrs["then_branch"], node.attrs["else_branch"]]
    misplaced = [any(_needs_top_level(inner, op) for inner in branch.walk()) for branch in branches]
    if not any(misplaced):
        return None
    if any(op.data_dependent(output) for output in node.outputs):
        return [_either(op, node.inputs[0], *pair) for pair in zip(*map(op.inline, branches), strict=True)]
    moved = {branch: op.inline(branch) for branch, move in zip(branches, misplaced, strict=True) if move}

    def results(op: Builder, branch: Body) -> list[Value]:
        return [op.Identity(value) for value in moved[branch]] if branch in moved else op.inline(branch)

    return op.branch(node.inputs[0], lambda op: results(op, branches[0]), lambda op: results(op, branches[1]))


def _either(op: Builder, condition: Value, first: Value, second: Value) -> Value:
    """A choice with no If, through which TensorRT would not follow a size that depends on the data."""
    if first.rank != second.rank:
        raise Decline("the branches give tensors of different ranks")
    condition = op.reshape(condition, [])
    if op.same_shape(first.shape, second.shape):
        return op.Where(condition, first, second)
    middle = product(first.shape)
    start, end = (
        op.Where(condition, 0, op.size(middle)),
        op.Where(condition, middle, op.size(middle + product(second.shape))),
    )
    pairs = zip(first.shape, second.shape, strict=True)
    shape = [a if op.equal(a, b) else op.Where(condition, op.size(a), op.size(b)) for a, b in pairs]
    chosen = op.slice(op.Concat(flat(op, first), flat(op, second), axis=0), 0, start, end)
    return op.Reshape(chosen, shape, allowzero=1) if first.rank > 1 else chosen


def _needs_top_level(node: Node, op: Builder) -> bool:
    if node.op == "If":
        return op.target != "tensorrt"
    if node.op == "Loop":
        return op.target != "tensorrt" and (node.input(1) is not None or len(node.inputs) > 3)
    return takes_size_from_data(node, op)
