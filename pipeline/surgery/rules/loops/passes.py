"""Each operator of a Loop's body, for all passes at once."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence

from ....graph.shapes.layout import (
    ARITHMETIC,
    COMPARISONS,
    REDUCTIONS,
    UNARY,
    ints_in,
    pad_amounts,
    permutation,
    reduced_axes,
    shape_taken,
    sizes_in,
)
from ....graph.size_nodes import size_vector
from ....graph.sizes import product
from ...capabilities import MAX_RANK
from ...rule import Builder, Decline, Node, Size, Value
from ..blocks import RESHAPING, positions, transposed, with_ones_as

_MOST_BYTES = 1 << 30
_DEFAULT_AXES = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax", "TopK", "LpNormalization"), -1),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), -1),
    **dict.fromkeys(("ArgMax", "ArgMin", "Split"), 0),
}
_BY_SAMPLE = (
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "Resize"),
    *("BatchNormalization", "InstanceNormalization", "GroupNormalization", "DepthToSpace", "SpaceToDepth"),
    *("GridSample", "Gemm"),
)


class Passes:
    def __init__(self, op: Builder, turn: Value, count: Size) -> None:
        self.op, self.turn, self.count = op, turn, count
        self._stacked = {turn: positions(op, count)}
        """The tensors that differ from pass to pass, with a first axis for the pass."""
        self._shared: dict[Value, Value] = {}

    def run(self, node: Node) -> None:
        op = self.op
        if node.bodies or node.domain:
            raise Decline(f"{node.op} cannot take all passes at once")
        if not any(map(self.varies, node.inputs)):
            self._shared.update(zip(node.outputs, op.copy(node, [*map(self.shared, node.inputs)]), strict=True))
        elif node.op == "Shape":
            self._shared[node.outputs[0]] = size_vector(op, shape_taken(node))
        elif node.op in _BATCHERS and not node.attrs.get("training_mode"):
            for value in node.outputs:
                self._require_room(value)
            results = _BATCHERS[node.op](self, node)
            self._stacked.update(zip(node.outputs, [results] if isinstance(results, Value) else results, strict=True))
        else:
            raise Decline(f"{node.op} cannot take all passes at once")

    def varies(self, value: Value) -> bool:
        return value in self._stacked

    def shared(self, value: Value) -> Value:
        if self.varies(value):
            raise Decline("a weight or a setting changes from pass to pass")
        return self._shared.get(value, value)

    def rows(self, value: Value) -> Value:
        """One for each pass, also of a tensor that is the same in all."""
        if self.varies(value):
            return self._stacked[value]
        self._require_room(value)
        return self.op.Expand(self.shared(value), [self.count, *value.shape])

    def aligned(self, value: Value, rank: int) -> Value:
        """An operand that broadcasts against others of this rank, as it did in one pass."""
        if not self.varies(value):
            return self.shared(value)
        missing = list(range(1, 1 + rank - value.rank))
        return self.op.Unsqueeze(self.rows(value), missing) if missing else self.rows(value)

    def operands(self, node: Node) -> list[Value]:
        """For an operator of which only the first may vary."""
        return [self.rows(node.inputs[0]), *map(self.shared, node.inputs[1:])]

    def _require_room(self, value: Value) -> None:
        if self.op.data_dependent(value):
            raise Decline("a shape depends on the pass or on values")
        size = self.op.upper(self.count * product(value.shape)) * value.dtype.itemsize
        if value.rank >= MAX_RANK or size > _MOST_BYTES:
            raise Decline("all passes at once would take too much memory")


def _elementwise(passes: Passes, node: Node) -> Sequence[Value]:
    return passes.op.copy(node, [passes.aligned(value, node.outputs[0].rank) for value in node.inputs])


def _as_it_is(passes: Passes, node: Node) -> Sequence[Value]:
    return passes.op.copy(node, passes.operands(node))


def _along_an_axis(passes: Passes, node: Node) -> Sequence[Value]:
    axis = node.attrs.get("axis", _DEFAULT_AXES[node.op]) % max(node.inputs[0].rank, 1)
    return passes.op.copy(node, passes.operands(node), axis=axis + 1)


def _reduce(passes: Passes, node: Node) -> Sequence[Value]:
    if not (axes := [axis + 1 for axis in reduced_axes(node)]):
        raise Decline("a reduction has no axes")
    return passes.op.copy(node, [passes.operands(node)[0], passes.op.constant(axes)])


def _cumulative_sum(passes: Passes, node: Node) -> Sequence[Value]:
    axis = ints_in(node.inputs[1])[0] % node.inputs[0].rank
    return passes.op.copy(node, [passes.operands(node)[0], passes.op.constant(axis + 1)])


def _reshape(passes: Passes, node: Node) -> Value:
    return with_ones_as(passes.op, passes.rows(node.inputs[0]), [passes.count, *node.outputs[0].shape])


def _expand(passes: Passes, node: Node) -> Value:
    shape = node.outputs[0].shape
    return passes.op.Expand(passes.aligned(node.inputs[0], len(shape)), [passes.count, *shape])


def _tile(passes: Passes, node: Node) -> Value:
    return passes.op.Tile(passes.operands(node)[0], [1, *sizes_in(node.inputs[1])])


def _transpose(passes: Passes, node: Node) -> Value:
    return transposed(passes.op, passes.rows(node.inputs[0]), [0, *(axis + 1 for axis in permutation(node))])


def _concat(passes: Passes, node: Node) -> Value:
    return passes.op.Concat(*map(passes.rows, node.inputs), axis=node.attrs["axis"] % node.outputs[0].rank + 1)


def _slice(passes: Passes, node: Node) -> Sequence[Value]:
    x, starts, ends, *rest = passes.operands(node)
    axes = ints_in(node.inputs[3]) if node.input(3) else range(len(sizes_in(starts)))
    shifted = passes.op.constant([axis % node.inputs[0].rank + 1 for axis in axes], starts.dtype)
    return passes.op.copy(node, [x, starts, ends, shifted, *rest[1:]])


def _pad(passes: Passes, node: Node) -> Value:
    x, _, *rest = passes.operands(node)
    before, after = zip(*pad_amounts(node), strict=True)
    return passes.op.Pad(x, [0, *before, 0, *after], *rest[:1], **node.attrs)


def _moved(op: Builder, x: Value, start: int, count: int, place: int) -> Value:
    """Takes `count` axes out at `start`, and puts them in at `place`."""
    others = [axis for axis in range(x.rank) if not start <= axis < start + count]
    return transposed(op, x, [*others[:place], *range(start, start + count), *others[place:]])


def _gather(passes: Passes, node: Node) -> Value:
    op, (x, indices) = passes.op, node.inputs
    axis = node.attrs.get("axis", 0) % x.rank
    if not passes.varies(indices):
        return op.Gather(*passes.operands(node), axis=axis + 1)
    if passes.varies(x):
        rows = _moved(op, passes.rows(x), axis + 1, 1, 1)
        taken = op.GatherND(rows, op.Unsqueeze(op.cast(passes.rows(indices), "int64"), [-1]), batch_dims=1)
        return _moved(op, taken, 1, indices.rank, axis + 1)
    if not indices.rank and indices.sizes == passes.turn.sizes and op.equal(passes.count, x.shape[axis]):
        return _moved(op, passes.shared(x), axis, 1, 0)
    return _moved(op, op.Gather(passes.shared(x), passes.rows(indices), axis=axis), axis, 1, 0)


def _gather_elements(passes: Passes, node: Node) -> Sequence[Value]:
    axis = node.attrs.get("axis", 0) % node.inputs[0].rank
    return passes.op.copy(node, [*map(passes.rows, node.inputs)], axis=axis + 1)


def _gather_nd(passes: Passes, node: Node) -> Sequence[Value]:
    (x, indices), batch_dims = node.inputs, node.attrs.get("batch_dims", 0)
    if batch_dims or passes.varies(x):
        return passes.op.copy(node, [passes.rows(x), passes.rows(indices)], batch_dims=batch_dims + 1)
    return passes.op.copy(node, [passes.shared(x), passes.rows(indices)])


def _product(passes: Passes, node: Node) -> Value:
    op, rank = passes.op, max(2, *(value.rank for value in node.inputs))
    left, right = (passes.aligned(value, rank) for value in node.inputs)
    if node.inputs[1].rank == 1:
        varies = passes.varies(node.inputs[1])
        right = _moved(op, right, rank, 1, rank - 1) if varies else op.Unsqueeze(right, [1])
    return with_ones_as(op, op.MatMul(left, right), [passes.count, *node.outputs[0].shape])


def _einsum(passes: Passes, node: Node) -> Sequence[Value]:
    equation = node.attrs["equation"]
    given, arrow, result = equation.partition("->")
    if not arrow:
        raise Decline("the equation names no result")
    letter = next(each for each in string.ascii_lowercase if each not in equation)
    terms = [letter * passes.varies(value) + term for value, term in zip(node.inputs, given.split(","), strict=True)]
    operands = [passes.aligned(value, value.rank) for value in node.inputs]
    return passes.op.copy(node, operands, equation=f"{','.join(terms)}->{letter}{result}")


def _by_sample(passes: Passes, node: Node) -> Value:
    """The passes join the operator's own batch."""
    op, (samples, *shape) = passes.op, node.outputs[0].shape
    batched = 2 if node.op == "GridSample" else 1
    adds_by_row = node.op == "Gemm" and node.input(2) and node.inputs[2].shape[:-1] not in ((), (1,))
    if len(node.outputs) > 1 or node.attrs.get("transA") or adds_by_row or node.inputs[0].shape[0] != samples:
        raise Decline(f"this {node.op} cannot take all passes at once")
    joined = passes.count * samples
    operands = [with_ones_as(op, passes.rows(value), [joined, *value.shape[1:]]) for value in node.inputs[:batched]]
    operands += map(passes.shared, node.inputs[batched:])
    if node.op == "Resize" and node.input(3):
        axes = [axis % (len(shape) + 1) for axis in node.attrs.get("axes", range(len(shape) + 1))]
        sizes = [size if axis else joined for axis, size in zip(axes, sizes_in(node.inputs[3]), strict=True)]
        operands[3] = size_vector(op, sizes)
    return with_ones_as(op, op.copy(node, operands)[0], [passes.count, samples, *shape])


_BATCHERS: dict[str, Callable[[Passes, Node], Value | Sequence[Value]]] = {
    **dict.fromkeys((*UNARY, *ARITHMETIC, *COMPARISONS, "Where", "Cast", "IsNaN", "IsInf"), _elementwise),
    **dict.fromkeys(("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor"), _elementwise),
    **dict.fromkeys(("Clip", "PRelu", "Trilu"), _as_it_is),
    **dict.fromkeys(_DEFAULT_AXES, _along_an_axis),
    **dict.fromkeys(REDUCTIONS, _reduce),
    **dict.fromkeys(RESHAPING, _reshape),
    **dict.fromkeys(_BY_SAMPLE, _by_sample),
    "Concat": _concat,
    "CumSum": _cumulative_sum,
    "Einsum": _einsum,
    "Expand": _expand,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "MatMul": _product,
    "Pad": _pad,
    "Slice": _slice,
    "Tile": _tile,
    "Transpose": _transpose,
}
