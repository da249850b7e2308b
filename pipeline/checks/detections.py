"""Compares the outputs of `postprocess.nms`, whose rows are a set for each image."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..config.postprocess_section import BOXES, COUNT, DETECTIONS, EXTRAS, LABELS, SCORES
from ..graph.arrays import Array, Feed
from . import sets

METADATA_KEY = "pth2trt.detections"
"""A graph that has this ends in the suppression. The value is its `Thresholds`."""
OUTPUTS = (*DETECTIONS, EXTRAS)
_SHIFT = 1 / 4
"""Of a box's longer side. With a corner further off than this it is another box, however far from the origin."""

Tensors = Mapping[str, Array]


class Thresholds(NamedTuple):
    score: float
    iou: float

    @classmethod
    def among(cls, metadata: Mapping[str, str]) -> Thresholds | None:
        return cls(*map(float, metadata[METADATA_KEY].split())) if METADATA_KEY in metadata else None

    def as_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: f"{self.score} {self.iou}"}


class Matched(NamedTuple):
    """The detections of one image that both sides have."""

    got: Feed
    want: Feed
    found: float
    total: float
    """These two count each detection by how far its score lies above the threshold: one at the threshold may go."""


def are_in(outputs: Container[str]) -> bool:
    return all(name in outputs for name in DETECTIONS)


def form_fault(got: Tensors) -> str | None:
    """What no rounding excuses."""
    rows = got[SCORES].shape[1]
    if ((got[COUNT] < 0) | (got[COUNT] > rows)).any():
        return f"is not from 0 to {rows}"
    is_padding = np.arange(rows) >= got[COUNT][:, None]
    if any(got[name][is_padding].any() for name in row_names(got)):
        return "is followed by rows that are not zeros"
    return "counts rows that are not best first" if (np.diff(got[SCORES].astype(np.float32)) > 0).any() else None


def matched(got: Tensors, want: Tensors, threshold: float, radius: float) -> Iterator[Matched]:
    """Two detections are the same when they have one label, and differ by no more than `radius` of the typical size."""
    for image in range(len(want[COUNT])):
        found, wanted = (rows_of(side, image, row_names(want)) for side in (got, want))
        ours, theirs = paired(found, wanted, radius)
        extra, missing = ((side[SCORES].astype(np.float64) - threshold).clip(min=0) for side in (found, wanted))
        shared = float(missing[theirs].sum())
        lost = float(max(np.delete(extra, ours).sum(), np.delete(missing, theirs).sum()))
        yield Matched(_taken(found, ours), _taken(wanted, theirs), shared, shared + lost)


def row_names(outputs: Tensors) -> list[str]:
    return [name for name in (BOXES, SCORES, LABELS, EXTRAS) if name in outputs]


def rows_of(outputs: Tensors, image: int, names: Iterable[str]) -> Feed:
    return {name: outputs[name][image, : outputs[COUNT][image]] for name in names}


def _taken(rows: Feed, positions: Array) -> Feed:
    return {name: values[positions] for name, values in rows.items()}


def paired(got: Feed, want: Feed, radius: float) -> tuple[Array, Array]:
    """The positions, on each side, of one image's rows that both have."""
    ours, theirs = (side[BOXES].astype(np.float64) for side in (got, want))
    reach = _SHIFT * np.abs(theirs[:, 2:] - theirs[:, :2]).max(1) + 1e-3 * np.abs(theirs).max(1)

    def near(position: int) -> Array:
        is_near = np.abs(ours - theirs[position]).max(1) <= reach[position]
        return np.asarray(is_near & (got[LABELS] == want[LABELS][position]))

    return sets.match(got, want, radius, near)[:2]
