"""How close an output is to its reference, by measures that garbage does not pass."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..graph.arrays import Array

_FEW_VALUES = 16
"""Samples smaller than this are scored together: the cosine of a handful of values says nothing."""
_QUIET = 0.1
"""A sample is measured against at least this share of the typical size, so that an output near zero is not blamed."""
_MASKED = -5e8
_CHUNK = 1 << 20


def is_float(array: Array) -> bool:
    return "float" in array.dtype.name


def sample_count(feed: Mapping[str, Array]) -> int:
    return next((len(value) for value in feed.values() if value.ndim > 1), 1)


class Score(NamedTuple):
    """Of one sample."""

    label: str
    error: float
    cosine: float


@dataclass
class Sums:
    """All that the error and the cosine need of some values and their references."""

    count: int = 0
    got: float = 0.0
    want: float = 0.0
    got_squares: float = 0.0
    want_squares: float = 0.0
    products: float = 0.0
    squared_differences: float = 0.0

    def add(self, got: Array, want: Array) -> None:
        for start in range(0, want.size, _CHUNK):
            ours, theirs = (side[start : start + _CHUNK].astype(np.float64) for side in (got, want))
            difference = ours - theirs
            self.count += theirs.size
            self.got += float(ours.sum())
            self.want += float(theirs.sum())
            self.got_squares += float(ours @ ours)
            self.want_squares += float(theirs @ theirs)
            self.products += float(ours @ theirs)
            self.squared_differences += float(difference @ difference)

    def error_and_cosine(self, least_mean_square: float) -> tuple[float, float]:
        least_squares = least_mean_square * self.count
        error = math.sqrt(self.squared_differences / max(self.want_squares, least_squares, 1e-20))
        got_spread = self.got_squares - self.got * self.got / self.count
        want_spread = self.want_squares - self.want * self.want / self.count
        if self.count < _FEW_VALUES or want_spread <= 1e-8 * self.want_squares or self.want_squares < least_squares:
            # There is no pattern to follow, so this is the cosine that noise of the same size would leave.
            return error, 1 / math.hypot(1, error)
        if got_spread <= 0:
            return error, 0.0
        covariance = self.products - self.got * self.want / self.count
        return error, min(1.0, covariance / math.sqrt(got_spread * want_spread))


@dataclass
class HitRate:
    hits: float = 0
    total: int = 0

    def add(self, hits: float, total: int) -> None:
        self.hits += hits
        self.total += total


@dataclass
class OutputMetrics:
    """Everything that was seen of one output. It keeps a few numbers for each sample, and no values."""

    samples: list[tuple[str, Sums]] = field(default_factory=list)
    small_samples: Sums = field(default_factory=Sums)
    top1: HitRate = field(default_factory=HitRate)
    agreement: HitRate = field(default_factory=HitRate)

    def add(self, label: str, got: Array, want: Array) -> None:
        """Count one sample."""
        if not is_float(want):
            self.agreement.add(int(np.count_nonzero(got == want)), want.size)
            return
        got, want = (np.asarray(side, np.float32 if side.itemsize < 4 else None) for side in (got, want))
        if want.ndim and want.shape[-1] > 1 and want.size:
            self.top1.add(int(np.count_nonzero(got.argmax(-1) == want.argmax(-1))), want.size // want.shape[-1])
        # Masked logits would swamp every other value.
        counted = np.isfinite(got) & np.isfinite(want) & ((want > _MASKED) | (got > _MASKED))
        sums = self.small_samples
        if np.count_nonzero(counted) >= _FEW_VALUES:
            sums = Sums()
            self.samples.append((label, sums))
        sums.add(got[counted], want[counted])

    def scores(self) -> list[Score]:
        samples = [(label, sums) for label, sums in (*self.samples, ("", self.small_samples)) if sums.count]
        if not samples:
            return []
        typical = float(np.median([sums.want_squares / sums.count for _, sums in samples]))
        return [Score(label, *sums.error_and_cosine(typical * _QUIET**2)) for label, sums in samples]

    def figures(self) -> dict[str, float]:
        figures: dict[str, float] = {}
        if scores := self.scores():
            errors, cosines = [score.error for score in scores], [score.cosine for score in scores]
            figures.update(error=float(np.mean(errors)), worst_error=max(errors))
            figures.update(cosine=float(np.mean(cosines)), worst_cosine=min(cosines))
        for name, rate in (("top1", self.top1), ("agreement", self.agreement)):
            if rate.total:
                figures[name] = rate.hits / rate.total
        return figures


def new_non_finite(got: Array, want: Array) -> int:
    """How many values are NaN or infinite where the reference is finite."""
    if not is_float(got):
        return 0
    if got.shape != want.shape:
        return int(np.count_nonzero(~np.isfinite(got))) if np.isfinite(want).all() else 0
    return int(np.count_nonzero((~np.isfinite(got) & np.isfinite(want)) | (np.isnan(got) & ~np.isnan(want))))
