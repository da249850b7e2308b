from __future__ import annotations

import math

import numpy as np

from ...rule import Builder, Node, Replacement, Value, rule
from ..blocks import RESHAPING

_DEEPEST = 12
"""A mask that is built in more steps is not followed."""


@rule("Where", phase="simplify")
def needless_nan_test(node: Node, op: Builder) -> Replacement:
    """Removes the zeroing of NaN weights from an attention whose mask is finite.

    A Softmax gives NaN for a row that is all minus infinity, and a mask of `finfo.min` or -10,000 makes no such row.

        Where(IsNaN(p), 0, p), with p = Softmax(Where(keep, scores, finfo.min))  ->  p
    """
    test, weights = node.inputs[0].made_by("IsNaN"), node.inputs[2]
    softmax = weights.made_by("Softmax")
    if test is None or softmax is None or test.inputs[0] is not weights or weights.dtype != np.float32:
        return None
    is_finite = _lowest(softmax.inputs[0], _DEEPEST) >= float(np.finfo(np.float32).min)
    return weights if is_finite and op.same_shape(weights.shape, node.outputs[0].shape) else None


def _lowest(x: Value, steps: int) -> float:
    """Scores count as zero, which they are beside a mask's huge number."""
    if x.is_constant:
        return float(np.nan_to_num(x.array.min(initial=0), nan=-math.inf, neginf=-math.inf))
    if x.made_by("MatMul"):
        return 0.0
    if steps and (node := x.made_by("Add")):
        return sum(_lowest(term, steps - 1) for term in node.inputs)
    if steps and (node := x.made_by("Where")):
        return min(_lowest(side, steps - 1) for side in node.inputs[1:])
    if steps and (node := x.made_by(*RESHAPING, "Expand", "Slice", "Transpose", "Gather")):
        return _lowest(node.inputs[0], steps - 1)
    return -math.inf
