"""Reads and writes a block of a tensor with Slice and Concat.

A write leaves its Concats nested, and a read looks through them, so each assignment of a long loop costs the same.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ....graph.builder import END
from ....graph.shapes.layout import Run
from ...rule import Builder, Node, Shape, Size, Value
from ..blocks import full

ASSIGNED = "assigned"
"""Marks the Concats that stand for an assignment."""
_WIDEST = 8


def resized(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def concat_along(value: Value, axis: int) -> Node | None:
    node = value.made_by("Concat")
    return node if node and node.attrs["axis"] % value.rank == axis else None


def covers(op: Builder, run: Run, length: Size) -> bool:
    return run.step > 0 and op.equal(run.count, length)


def joined(op: Builder, parts: Sequence[Value], axis: int) -> Value:
    if len(parts) > _WIDEST:
        parts = [joined(op, parts[: len(parts) // 2], axis), joined(op, parts[len(parts) // 2 :], axis)]
    if len(parts) == 1:
        return parts[0]
    result = op.Concat(*parts, axis=axis)
    op.nodes[-1].marks.add(ASSIGNED)
    return result


def read(op: Builder, x: Value, axis: int, run: Run) -> Value:
    found = sources(op, x, axis, run)
    return joined(op, [cut(op, part, axis, own) for part, own in found], axis) if found else cut(op, x, axis, run)


def sources(op: Builder, x: Value, axis: int, run: Run) -> list[tuple[Value, Run]]:
    """The inputs of nested Concats that the run takes from, as far down as its ends can be placed."""
    found, waiting = [], [(x, run)]
    while waiting:
        value, run = waiting.pop()
        concat = concat_along(value, axis) if run.step == 1 and not covers(op, run, value.shape[axis]) else None
        shares = _shares(op, concat.inputs, axis, run) if concat else None
        if shares is None:
            found.append((value, run))
        else:
            waiting += shares[::-1]
    return found


def _shares(op: Builder, parts: Sequence[Value], axis: int, run: Run) -> list[tuple[Value, Run]] | None:
    shares, start, end = [], run.start, run.start + run.count
    for part in parts:
        length = part.shape[axis]
        if not (op.at_most(length, start) or op.at_most(end, 0)):
            first, last = op.maximum(start, 0), op.minimum(end, length)
            if first not in (start, 0) or last not in (end, length) or not op.at_most(first, last):
                return None
            shares.append((part, Run(first, last - first)))
        start, end = start - length, end - length
    return shares


def cut(op: Builder, x: Value, axis: int, run: Run) -> Value:
    """The run, which goes forwards and lies inside the axis."""
    length = x.shape[axis]
    if covers(op, run, length):
        return x
    if (scalar := x.fill) is not None:
        return full(op, resized(x.shape, axis, run.count), scalar)
    end = op.minimum(run.start + run.count * run.step, length)
    last = END if op.equal(end, length) else _as_bound(op, end, length)
    return op.slice(x, axis, _as_bound(op, run.start, length), last, run.step)


def _as_bound(op: Builder, position: Size, length: Size) -> Size:
    """A constant that Slice clamps to this position, if there is one."""
    if isinstance(position, int):
        return position
    forwards, backwards = op.bounds(position)[1], op.bounds(position - length)[0]
    if forwards < END and op.equal(op.minimum(int(forwards), length), position):
        return int(forwards)
    if -END < backwards < 0 and op.equal(op.maximum(length + int(backwards), 0), position):
        return int(backwards)
    return position


def write(op: Builder, base: Value, block: Mapping[int, Run], update: Value) -> Value:
    """`base` with `update` in the block, which has a run for some of the axes."""
    partial = [axis for axis, run in block.items() if not covers(op, run, base.shape[axis])]
    if not partial:
        return update
    axis = min(partial, key=lambda axis: (concat_along(base, axis) is None, axis))
    run, length = block[axis], base.shape[axis]
    if len(partial) > 1:
        update = write(op, read(op, base, axis, run), {a: block[a] for a in partial if a != axis}, update)
    if run.step > 1:
        run, update = _interleaved(op, base, axis, run, update)
    end = run.start + run.count
    before = [] if op.equal(run.start, 0) else [read(op, base, axis, Run(0, run.start))]
    after = [] if op.equal(end, length) else [read(op, base, axis, Run(end, length - end))]
    return joined(op, [*before, update, *after], axis)


def _interleaved(op: Builder, base: Value, axis: int, run: Run, update: Value) -> tuple[Run, Value]:
    """A strided write as a plain one: the axis is folded into rows of one step, and one column is replaced."""
    phase = run.start % run.step
    phase = phase if isinstance(phase, int) else 0
    rows_length = run.count * run.step
    window = Run(run.start - phase, op.minimum(rows_length, base.shape[axis] - run.start + phase))
    old = read(op, base, axis, window)
    if not op.equal(window.count, rows_length):
        spare = full(op, resized(old.shape, axis, rows_length - window.count), base.dtype.type(0))
        old = joined(op, [old, spare], axis)
    shape = (*old.shape[:axis], run.count, run.step, *old.shape[axis + 1 :])
    rows = write(op, op.reshape(old, shape), {axis + 1: Run(phase, 1)}, op.Unsqueeze(update, [axis + 1]))
    return window, cut(op, op.reshape(rows, old.shape), axis, Run(0, window.count))
