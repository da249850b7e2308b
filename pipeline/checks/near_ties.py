"""Tells when detections differ only in order, among scores that lie closer together than two runtimes agree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ..graph.arrays import Array
from .compare import compare_arrays

LARGEST_SCORE_ERROR = 1e-4
"""Of the best score. Scores that differ by more are wrong, and excuse nothing."""


def differ_only_at_near_ties(got: Mapping[str, Array], want: Mapping[str, Array]) -> bool:
    """Such a probe is no evidence either way. It never counts as passed: other values are drawn for it."""
    return all(
        any(not compare_arrays(rows, expected).problem for rows in (got[name], *_reorderings(name, got, want)))
        for name, expected in want.items()
    )


def _reorderings(name: str, got: Mapping[str, Array], want: Mapping[str, Array]) -> Iterator[Array]:
    """`got[name]` with its rows in the reference's order among near ties, for each output that may be its scores."""
    rows, expected = got[name], want[name]
    for key, scores in want.items():
        if key in got and rows.shape == expected.shape and scores.shape == got[key].shape == rows.shape[:1]:
            order = np.arange(scores.size)
            for group in _near_ties(got[key], scores):
                order[group] = _matched(rows, expected, group)
            if (order != np.arange(scores.size)).any():
                yield rows[order]


def _near_ties(got: Array, want: Array) -> list[Array]:
    """Runs of positions. A tie that is exact on both sides is no matter of rounding, so its order must be kept."""
    if want.ndim != 1 or want.size < 2 or want.dtype.kind != "f" or not np.isfinite([got, want]).all():
        return []
    gaps, error = -np.diff(want.astype(np.float64)), np.abs(got.astype(np.float64) - want).max()
    if (gaps < 0).any() or error > LARGEST_SCORE_ERROR * np.abs(want).max():
        return []
    close = (gaps <= 2 * error + np.spacing(np.abs(want[1:]))) & ((gaps > 0) | (np.diff(got) != 0))
    return [run for run in np.split(np.arange(want.size), np.flatnonzero(~close) + 1) if len(run) > 1]


def _matched(rows: Array, expected: Array, group: Array) -> list[int]:
    free, chosen = list(group), []
    for position in group:
        distances = [np.abs(rows[row].astype(np.float64) - expected[position]).max(initial=0) for row in free]
        chosen.append(free.pop(int(np.argmin(distances))))
    return chosen
