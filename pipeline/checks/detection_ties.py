"""Tells the detections that rounding alone keeps or drops, for the fp32 checks.

Thousands of decisions go into a batch of detections, so some lie closer to their limit than two runtimes agree.
"""

from __future__ import annotations

import numpy as np

from ..config.postprocess_section import BOXES, COUNT, LABELS, SCORES
from ..graph.arrays import Array, Feed
from .compare import RELATIVE_TOLERANCE
from .detections import Tensors, Thresholds, are_in, form_fault, paired, row_names, rows_of

_RADIUS = 5 * RELATIVE_TOLERANCE
"""Wide enough for all that the comparison allows, and too narrow for the box of the next anchor."""
_OVERLAP_ERROR = 0.01
"""What the tolerance on its corners can do to the overlap of a small box."""
_MOST_TIED = 0.1
"""Of the rows of one call. More are no accident."""


def aligned(got: Tensors, want: Tensors, thresholds: Thresholds | None = None) -> Feed:
    """`got`, with each image's rows in the order of `want`, so that the two can be compared value by value.

    With `thresholds`, a few rows that only one side has are taken from `want`, where each hangs on a near tie.
    Any other image is left as it is, and so stays different.
    """
    names = (*row_names(want), COUNT)
    fits = are_in(want) and all(name in got and got[name].shape == want[name].shape for name in names)
    if not fits or form_fault({name: got[name] for name in names}):
        return dict(got)
    result, spare = {**got, **{name: got[name].copy() for name in names}}, _MOST_TIED * want[COUNT].sum()
    for image in range(len(want[COUNT])):
        found, wanted = rows_of(got, image, names[:-1]), rows_of(want, image, names[:-1])
        ours, theirs = paired(found, wanted, _RADIUS)
        if unpaired := max(got[COUNT][image], want[COUNT][image]) - len(ours):
            sides = (found, ours, wanted, theirs), (wanted, theirs, found, ours)
            rows = want[SCORES].shape[1]
            if not thresholds or unpaired > spare or not all(_may_lack(*side, rows, thresholds) for side in sides):
                continue
            spare -= unpaired
        for name in names:
            result[name][image] = want[name][image]
        for name, values in found.items():
            result[name][image, theirs] = values[ours]
    return result


def _may_lack(own: Feed, shared: Array, other: Feed, others_shared: Array, rows: int, thresholds: Thresholds) -> bool:
    """Whether the other side had a reason, to within rounding, to drop each row that only `own` has."""
    cut = other[SCORES][-1] if len(other[SCORES]) == rows else thresholds.score
    is_shared = np.isin(np.arange(len(other[SCORES])), others_shared)
    for row in np.setdiff1d(np.arange(len(own[SCORES])), shared):
        score, overlaps = own[SCORES][row] * (1 - RELATIVE_TOLERANCE), _overlaps(own[BOXES][row], other[BOXES])
        suppresses = (other[LABELS] == own[LABELS][row]) & (overlaps >= thresholds.iou - _OVERLAP_ERROR)
        # A box that both sides keep, and that plainly overlaps this one, should have suppressed it on both.
        suppresses &= ~is_shared | (overlaps <= thresholds.iou + _OVERLAP_ERROR)
        has_other_label = ~is_shared & (overlaps >= 1 - _OVERLAP_ERROR)
        if score > cut and not ((suppresses | has_other_label) & (other[SCORES] >= score)).any():
            return False
    return True


def _overlaps(box: Array, boxes: Array) -> Array:
    shared = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(min=0).prod(1)
    union = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(1) - shared
    return np.asarray(shared / np.where(union > 0, union, 1))
