"""Removes a size that depends on the data, where no output has it."""

from __future__ import annotations

from collections import deque

import numpy as np

from .....graph.shapes import refresh
from .....graph.shapes.layout import slice_runs
from .....graph.sizes import Symbol, product
from ....rule import Builder, Decline, Expr, Node, Replacement, Size, Value, rule
from ...blocks import count_true, extended, positions
from ..native import NATIVE_FORM
from ..nonzero import true_first
from ..sizes_from_data import KEEPS_ITS_SIZE, takes_size_from_data
from .handlers import HANDLERS
from .rows import Rows, is_atom

_LARGEST_GUESS = 1 << 16
"""A bound past this that no tensor has as its size is likely to be a type's range, and far from the real count."""


@rule("NonZero", "NonMaxSuppression", "Slice", "Range", "Expand", "ConstantOfShape")
def fixed_size(node: Node, op: Builder) -> Replacement:
    """Computes on all rows instead of the selected ones, where their number never reaches an output.

    A size that depends on the data makes the GPU wait for the host, and TensorRT allows none inside a Loop. The
    selected rows are put first and the others are kept as padding. Work that treats each row alone runs on all of them;
    the scatter, reduction or NMS at the end ignores the padding. The cost is that of selecting every row: disable this
    rule for sparse experts.

        y[mask] = f(x[mask])  ->  f on all rows, and a scatter that drops the padding
    """
    result = node.outputs[0]
    # Where NMS is spelled out, its NonZero comes here instead.
    if KEEPS_ITS_SIZE in node.marks or (node.op == "NonMaxSuppression" and NATIVE_FORM not in node.marks):
        return None
    if not takes_size_from_data(node, op) or (count := _count_in(node)) is None:
        return None
    _refresh_users(result)
    members = _region(result, count)
    if node.op == "NonZero":
        padded, real = true_first(op, node.inputs[0])
        rows = Rows(op, HANDLERS, count, product(node.inputs[0].shape), real, {result: padded})
    elif node.op == "NonMaxSuppression":
        capacity = _capacity(node, op, count)
        padded, real = _padded_selection(op, node, capacity)
        rows = Rows(op, HANDLERS, count, capacity, real, {result: padded})
    else:
        rows = Rows(op, HANDLERS, count, _capacity(node, op, count), op.size(count), {})
    replaced: dict[Value, Value] = {}
    for member in members:
        outputs = zip(member.outputs, rows.rebuild(member), strict=True)
        replaced |= {old: new for old, new in outputs if old.users and not rows.is_padded(old)}
    return replaced


def _padded_selection(op: Builder, node: Node, capacity: Size) -> tuple[Value, Value]:
    """The rows that classic TensorRT's NMS selects, then zeros; and how many are real."""
    selected = op.copy(node, node.inputs)[0]
    op.nodes[-1].marks.add(KEEPS_ITS_SIZE)
    # The size of a Slice would still follow the count, for TensorRT. That of a gather is its indices'.
    places = op.Expand(op.Unsqueeze(positions(op, capacity), [1]), [capacity, 3])
    rows = op.GatherElements(extended(op, selected, 0, capacity, -1), places, axis=0)
    real = op.cast(count_true(op, op.GreaterOrEqual(op.Gather(rows, 0, axis=1), 0)), np.int64)
    return op.Max(rows, 0), op.assume(real, bounds=(0, capacity))


def _count_in(node: Node) -> Expr | None:
    """The size that this node is the first to have."""
    inherited = {size for value in node.inputs for size in value.facts.shape or ()}
    sizes = [size for size in node.outputs[0].shape if isinstance(size, Expr) and size not in inherited]
    counts = [size for size in sizes if is_atom(size) and not all(symbol.in_profile for symbol in size.symbols)]
    return counts[0] if len(counts) == 1 else None


def _capacity(node: Node, op: Builder, count: Expr) -> Size:
    if node.op == "Slice":
        lengths = [node.inputs[0].shape[axis] for axis, run in slice_runs(node).items() if run.count == count]
        if not lengths:
            raise Decline("the slice's length is not its end")
        return (
            lengths[0] if op.bounds(count)[1] >= op.bounds(lengths[0])[1] else op.minimum(lengths[0], op.upper(count))
        )
    ((atom,),) = count.terms
    if isinstance(atom, Symbol) and atom.ceiling is not None and not op.data_dependent(atom.ceiling):
        return atom.ceiling
    if op.upper(count) > _LARGEST_GUESS:
        raise Decline("the size has no useful bound")
    return op.upper(count)


def _refresh_users(start: Value) -> None:
    """The driver has not come to them yet, so their shapes may still name a count that was replaced."""
    waiting = deque(start.users)
    while waiting:
        node = waiting.popleft()
        if node.stale and node.op in HANDLERS:
            refresh(node)
            waiting += (user for output in node.outputs for user in output.users)


def _region(start: Value, count: Expr) -> list[Node]:
    """Every node that reads `start`, or a tensor made from it that still has the count in its shape."""
    members: dict[Node, None] = {}
    reached = [start]
    for value in reached:
        for user in value.users:
            if user.domain or user.op not in HANDLERS or user.body is not start.inputs[0].body:
                raise Decline("the size reaches an output, or an operator that mixes rows")
            if user not in members:
                members[user] = None
                reached += [output for output in user.outputs if Rows.axes_of(output, count)]
    return list(members)
