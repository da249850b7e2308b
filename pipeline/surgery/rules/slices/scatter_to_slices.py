from __future__ import annotations

from ....graph.prover import Prover
from ....graph.shapes.layout import Run, permutation, slice_runs
from ....graph.sizes import follows_profile
from ...rule import Builder, Node, Replacement, Size, Value, rule
from ..blocks import COMBINING, inverse, transposed, with_ones_as
from .indices import columns, ramp
from .pieces import read, write

Block = dict[int, Run]


@rule("ScatterND", "ScatterElements", phase="simplify")
def scatter_to_slices(node: Node, op: Builder) -> Replacement:
    """Turns an assignment to a slice into Slice and Concat.

    Both exporters write `y[:, d, :, d:] = v` as scatters with computed indices, each of which copies the whole tensor
    in a kernel that fuses with nothing. This takes any rank, axis, step and bound, sizes that follow the profile, `+=`,
    overlapping writes, and slices that are empty at some sizes. Indices that depend on the data stay a scatter.

        ScatterND(y, Range(2, 5), v)  ->  Concat(y[:2], v, y[5:])
    """
    base = node.inputs[0]
    found = _block_of_nd(node, op) if node.op == "ScatterND" else _block_of_elements(node, op)
    if found is None:
        return None
    block, update = found
    if any(run.count == 0 for run in block.values()):
        return base
    perm = _way_back(node)
    base, update = transposed(op, base, perm), transposed(op, update, perm)
    block = {perm.index(axis): run for axis, run in block.items()}
    for axis, run in block.items():
        if run.step < 0:
            update = op.slice(update, axis, -1, -1 - op.upper(run.count), -1)
            lowest = op.minimum(op.maximum(run.start + (run.count - 1) * run.step, 0), base.shape[axis])
            block[axis] = Run(lowest, run.count, -run.step)
    if reduction := COMBINING.get(node.attrs.get("reduction", "none")):
        if base.dtype == bool:
            reduction = "Or" if reduction in ("Add", "Max") else "And"
        old = base
        for axis, run in block.items():
            old = read(op, old, axis, run)
        update = op.call(reduction, old, update)
    elif _is_read_from(update, base, block) or op.context.memo.get(("written", base)) == (block, update):
        return node.inputs[0]
    result = write(op, base, block, update)
    op.context.memo["written", result] = (block, update)
    return transposed(op, result, inverse(perm))


def _way_back(node: Node) -> list[int]:
    """The exporter moves the written axis to the front for ScatterND, and back again. The write is made back there."""
    users = node.outputs[0].users
    base, _, update = node.inputs
    # The Transpose of a constant or of a fill has been folded by now.
    folded = base.is_constant or base.fill is not None
    moved = base.made_by("Transpose") or (folded and (update.made_by("Transpose") or update.fill is not None))
    if node.op == "ScatterND" and moved and len(users) == 1 and users[0].op == "Transpose":
        return permutation(users[0])
    return list(range(base.rank))


def _is_read_from(update: Value, base: Value, block: Block) -> bool:
    """`y[a:b] += v` is exported as a write, and then a second write of what the first left there."""
    node = update.made_by("Slice")
    sources = [base]
    if (prefix := base.made_by("Slice")) and all(
        (run.start, run.step) == (0, 1) for run in slice_runs(prefix).values()
    ):
        sources.append(prefix.inputs[0])
    return node is not None and node.inputs[0] in sources and slice_runs(node) == block


def _block_of_nd(node: Node, op: Builder) -> tuple[Block, Value] | None:
    base, indices, update = node.inputs
    if (ramps := columns(indices)) is None:
        return None
    block, order = {}, []
    for axis, column in enumerate(ramps):
        along = [index for index, stride in enumerate(column.strides) if stride]
        count, step = (indices.shape[along[0]], column.strides[along[0]]) if along else (1, 1)
        if len(along) > 1 or (run := _run(op, column.offset, count, step, base.shape[axis])) is None:
            return None
        block[axis] = run
        order += along
    if 0 in indices.shape:
        return {0: Run(0, 0)}, update
    # Each axis of the indices must move exactly one coordinate: a diagonal, or a place written twice, is no slice.
    if sorted(order) != [axis for axis, size in enumerate(indices.shape[:-1]) if size != 1]:
        return None
    moved = iter(order)
    update = transposed(op, update, [next(moved) if axis in order else axis for axis in range(update.rank)])
    return block, with_ones_as(op, update, [*(run.count for run in block.values()), *base.shape[len(ramps) :]])


def _block_of_elements(node: Node, op: Builder) -> tuple[Block, Value] | None:
    base, indices, update = node.inputs
    axis, found = node.attrs.get("axis", 0) % base.rank, ramp(indices)
    if found is None or any(found.strides[:axis] + found.strides[axis + 1 :]):
        return None
    count, step = indices.shape[axis], found.strides[axis]
    run = _run(op, found.offset, count, step or 1, base.shape[axis]) if step or count in (0, 1) else None
    others = {other: Run(0, size) for other, size in enumerate(indices.shape) if not op.equal(size, base.shape[other])}
    if run is None or any(op.data_dependent(other.count) for other in others.values()):
        return None
    return {**others, axis: run}, update


def _run(op: Builder, first: Size, count: Size, step: int, length: Size) -> Run | None:
    """The positions as a run inside the axis, unless they cross from negative indices to positive ones."""
    if op.equal(count, length) and first == 0 and step == 1:
        return Run(0, length)
    if not follows_profile(first) or not follows_profile(count):
        return None
    used = Prover(op.region.is_less(0, count))
    ends = (first, first + (count - 1) * step)
    if count == 1 or all(used.at_most(end, -1) for end in ends):
        first = op.region.select(op.region.is_less(first, 0), first + length, first)
    elif count != 0 and not all(used.at_most(0, end) for end in ends):
        return None
    return Run(first if op.at_most(1, count) else op.minimum(op.maximum(first, 0), length), count, step)
