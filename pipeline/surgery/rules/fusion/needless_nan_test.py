from __future__ import annotations

import numpy as np

from ...rule import Builder, Node, Replacement, Value, rule
from .mask_after_softmax import NEGLIGIBLE
from .mask_elements import Elements


@rule("Where", phase="simplify")
def needless_nan_test(node: Node, op: Builder) -> Replacement:
    """Removes the zeroing of NaN weights from an attention whose mask leaves no row empty.

    A Softmax gives NaN for a row that is all minus infinity. A mask of `finfo.min` or -10,000 makes no such row. Nor
    does one that is proved to keep the first key, the last, or the query's own, as causal masks and windows do.

        Where(IsNaN(p), 0, p), with p = Softmax(Where(keep, scores, finfo.min))  ->  p
    """
    test, weights = node.inputs[0].made_by("IsNaN"), node.inputs[2]
    softmax = weights.made_by("Softmax")
    if test is None or softmax is None or test.inputs[0] is not weights:
        return None
    is_needless = _has_no_empty_row(op, softmax.inputs[0], softmax.attrs.get("axis", -1) % weights.rank)
    return weights if is_needless and op.same_shape(weights.shape, node.outputs[0].shape) else None


def _has_no_empty_row(op: Builder, scores: Value, axis: int) -> bool:
    # In 16 bits, a score that is added to the lowest number can overflow.
    limit = float(np.finfo(np.float32).min) if scores.dtype == np.float32 else NEGLIGIBLE
    place, keys = Elements(op).anywhere(scores), scores.shape[axis]
    query, queries = place[axis - 1], scores.shape[axis - 1]
    tried = [0, keys - 1]
    if scores.rank > 1 and op.at_most(queries, keys):
        tried += [query + keys - queries, query]
    return any(Elements(op).lowest(scores, (*place[:axis], key, *place[axis + 1 :])) >= limit for key in tried)
