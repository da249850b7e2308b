from __future__ import annotations

from ....graph.shapes.layout import Run, slice_runs
from ...rule import Builder, Node, Replacement, rule
from .pieces import cut


@rule("Slice", phase="simplify")
def merge_slices(node: Node, op: Builder) -> Replacement:
    """Joins two Slices of one axis.

    x[2:][3:]  ->  x[5:]
    """
    inner = node.inputs[0].made_by("Slice")
    if inner is None or len(outer_runs := slice_runs(node)) != 1 or outer_runs.keys() != slice_runs(inner).keys():
        return None
    ((axis, second),) = outer_runs.items()
    first, x = slice_runs(inner)[axis], inner.inputs[0]
    start = op.minimum(first.start + second.start * first.step, x.shape[axis])
    if min(first.step, second.step) < 0 or op.data_dependent(start) or op.data_dependent(second.count):
        return None
    return cut(op, x, axis, Run(start, second.count, first.step * second.step))
