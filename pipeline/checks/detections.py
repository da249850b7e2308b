"""Compares the outputs of `postprocess.nms`, whose rows are a set for each image."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..config.postprocess_section import BOXES, COUNT, DETECTIONS, EXTRAS, LABELS, SCORES
from ..graph.arrays import Array, Feed
from . import sets

METADATA_KEY = "pth2trt.detections"
"""A graph that has this ends in the suppression. The value is its `score`."""
OUTPUTS = (*DETECTIONS, EXTRAS)
_SHIFT = 1 / 4
"""Of a box's longer side. With a corner further off than this it is another box, however far from the origin."""

Tensors = Mapping[str, Array]


class Matched(NamedTuple):
    """The detections of one image that both sides have."""

    got: Feed
    want: Feed
    found: float
    total: float
    """These two count each detection by how far its score lies above the threshold: one at the threshold may go."""


def are_in(outputs: Container[str]) -> bool:
    return all(name in outputs for name in DETECTIONS)


def in_order_of(want: Tensors, got: Tensors) -> Feed:
    """`got`, with each image's rows where `want` has the nearest. Rounding decides the order of close scores.

    Rows that are not best first are left as they are, and so stay wrong.
    """
    names = _row_names(want)
    if not are_in(want) or any(name not in got or got[name].shape != want[name].shape for name in (*names, COUNT)):
        return dict(got)
    ordered = {**got, **{name: got[name].copy() for name in names}}
    for image in np.flatnonzero(got[COUNT] == want[COUNT]).tolist():
        if (np.diff(got[SCORES][image]) <= 0).all():
            ours, theirs = _pairs(_rows(got, image), _rows(want, image), sets.RADIUS)
            for name in names if len(ours) == want[COUNT][image] else ():
                ordered[name][image, theirs] = got[name][image, ours]
    return ordered


def form_fault(got: Tensors) -> str | None:
    """What no rounding excuses."""
    rows = got[SCORES].shape[1]
    if ((got[COUNT] < 0) | (got[COUNT] > rows)).any():
        return f"is not from 0 to {rows}"
    is_padding = np.arange(rows) >= got[COUNT][:, None]
    if any(got[name][is_padding].any() for name in _row_names(got)):
        return "is followed by rows that are not zeros"
    return "counts rows that are not best first" if (np.diff(got[SCORES].astype(np.float32)) > 0).any() else None


def matched(got: Tensors, want: Tensors, threshold: float, radius: float) -> Iterator[Matched]:
    """Two detections are the same when they have one label, and differ by no more than `radius` of the typical size."""
    for image in range(len(want[COUNT])):
        found, wanted = _rows(got, image), _rows(want, image)
        ours, theirs = _pairs(found, wanted, radius)
        extra, missing = ((side[SCORES].astype(np.float64) - threshold).clip(min=0) for side in (found, wanted))
        shared = float(missing[theirs].sum())
        lost = float(max(np.delete(extra, ours).sum(), np.delete(missing, theirs).sum()))
        yield Matched(_taken(found, ours), _taken(wanted, theirs), shared, shared + lost)


def _row_names(outputs: Tensors) -> list[str]:
    return [name for name in (BOXES, SCORES, LABELS, EXTRAS) if name in outputs]


def _rows(outputs: Tensors, image: int) -> Feed:
    return {name: outputs[name][image, : outputs[COUNT][image]] for name in _row_names(outputs)}


def _taken(rows: Feed, positions: Array) -> Feed:
    return {name: values[positions] for name, values in rows.items()}


def _pairs(got: Feed, want: Feed, radius: float) -> tuple[Array, Array]:
    ours, theirs = (side[BOXES].astype(np.float64) for side in (got, want))
    reach = _SHIFT * np.abs(theirs[:, 2:] - theirs[:, :2]).max(1) + 1e-3 * np.abs(theirs).max(1)

    def near(position: int) -> Array:
        is_near = np.abs(ours - theirs[position]).max(1) <= reach[position]
        return np.asarray(is_near & (got[LABELS] == want[LABELS][position]))

    return sets.match(got, want, radius, near)[:2]
