from __future__ import annotations

import numpy as np

from ....graph.shapes.inputs import constraint_slacks
from ....graph.shapes.layout import ints_in, sizes_in
from ...rule import Builder, Node, Replacement, Size, rule
from .indices import Ramp, ramp


@rule("Slice", phase="simplify")
def gather_constrained_slice(node: Node, op: Builder) -> Replacement:
    """Reads by index where only `constraints` keep a Slice inside its tensor.

    TensorRT knows no constraints, and plans for every dimension at its `max` at once. There a Slice is cut short, and
    no longer fits the tensors that it meets. A Gather has the same length at every size.

        table[past:past + new]  ->  Gather(table, Range(past, past + new))
    """
    if not op.profile.constraints:
        return None
    x, starts, ends = node.inputs[0], sizes_in(node.inputs[1]), sizes_in(node.inputs[2])
    axes = ints_in(node.inputs[3]) if node.input(3) else range(len(starts))
    steps = ints_in(node.inputs[4]) if node.input(4) else [1] * len(starts)
    slacks = constraint_slacks(op.context.graph, op.profile)

    def is_constrained(axis: int, start: Size, end: Size, step: int) -> bool:
        if step < 0 or not (op.at_most(0, start) and op.at_most(start, end)) or op.at_most(end, x.shape[axis]):
            return False
        return any(op.at_most(slack, x.shape[axis] - end) for slack in slacks)

    cuts = list(zip(axes, starts, ends, steps, strict=True))
    gathered = [cut for cut in cuts if is_constrained(*cut)]
    if not gathered:
        return None
    # The index of an assignment to a slice is a cut of `arange`, and `scatter-to-slices` must still see that it counts.
    if x.rank == 1 and ramp(x) == Ramp(0, (1,)):
        return op.cast(op.Range(starts[0], ends[0], np.int64(steps[0])), x.dtype)
    for cut in cuts:
        axis, start, end, step = cut
        if cut in gathered:
            x = op.Gather(x, op.Range(start, end, np.int64(step)), axis=axis)
        else:
            x = op.slice(x, axis, start, end, step)
    return x
