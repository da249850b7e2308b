"""How close an output is to its reference, by measures that garbage does not pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..graph.arrays import Array

FEW_VALUES = 16
"""Samples smaller than this are scored together: the cosine of a handful of values says nothing."""
QUIET = 0.1
"""A sample is measured against at least this share of the typical size, so that an output near zero is not blamed."""
_MASKED = -5e8
_CHUNK = 1 << 18
_SMALLEST_SQUARE = float(np.finfo(np.float32).smallest_normal) ** 2


def is_float(array: Array) -> bool:
    return "float" in array.dtype.name


def sample_count(feed: Mapping[str, Array]) -> int:
    return next((len(value) for value in feed.values() if value.ndim > 1), 1)


class Score(NamedTuple):
    """Of one sample."""

    label: str
    error: float
    cosine: float


class Sums(NamedTuple):
    """All that the error and the cosine need of some values and their references."""

    size: float
    got: float
    want: float
    got_squares: float
    want_squares: float
    products: float
    squared_differences: float
    positives: float
    zeros: float

    @property
    def mean_square(self) -> float:
        return self.want_squares / self.size if self.size else 0.0

    @property
    def want_spread(self) -> float:
        return self.want_squares - self.want * self.want / self.size

    def is_flat(self, share: float) -> bool:
        """Whether the references vary by less than this share of their size."""
        return self.want_spread <= share**2 * self.want_squares

    def error_and_cosine(self, least_mean_square: float, flat: float) -> tuple[float, float]:
        least_squares = max(least_mean_square, _SMALLEST_SQUARE) * self.size
        error = math.sqrt(self.squared_differences / max(self.want_squares, least_squares))
        if self.size < FEW_VALUES or self.is_flat(flat) or self.want_squares < least_squares:
            # There is no pattern to follow, so this is the cosine that noise of the same size would leave.
            return error, 1 / math.hypot(1, error)
        got_spread = self.got_squares - self.got * self.got / self.size
        if got_spread <= 0:
            return error, 0.0
        covariance = self.products - self.got * self.want / self.size
        return error, min(1.0, covariance / math.sqrt(got_spread * self.want_spread))


def channel_sums(got: Array, want: Array) -> Array:
    """Of [channel, value], a row for each channel with the fields of `Sums`. Only finite values count."""
    totals, step = np.zeros((len(want), len(Sums._fields))), max(1, _CHUNK // len(want))
    for start in range(0, want.shape[1], step):
        ours, theirs = (side[:, start : start + step].astype(np.float64) for side in (got, want))
        # Masked logits would swamp every other value.
        counted = np.isfinite(ours) & np.isfinite(theirs) & ((theirs > _MASKED) | (ours > _MASKED))
        ours[~counted] = theirs[~counted] = 0
        difference = ours - theirs
        pairs = (ours, ours), (theirs, theirs), (ours, theirs), (difference, difference)
        columns = [counted.sum(1), ours.sum(1), theirs.sum(1), *(np.einsum("ij,ij->i", *pair) for pair in pairs)]
        totals += np.stack([*columns, (theirs > 0).sum(1), (counted & (theirs == 0)).sum(1)], axis=1)
    return totals


def pooled(rows: Sequence[Array] | Array) -> Sums:
    return Sums(*np.reshape(rows, (-1, len(Sums._fields))).sum(0).tolist())


@dataclass
class HitRate:
    hits: float = 0
    total: float = 0

    def add(self, hits: float, total: float) -> None:
        self.hits += hits
        self.total += total


class Result(NamedTuple):
    scores: list[Score]
    figures: dict[str, float]


@dataclass
class Tally:
    """Everything that was seen of an output, or of a part. It keeps a few numbers for each sample, and no values."""

    samples: list[tuple[str, Array]] = field(default_factory=list)
    """Each one's label and `channel_sums`."""
    top1: HitRate = field(default_factory=HitRate)
    agreement: HitRate = field(default_factory=HitRate)

    def add(self, label: str, got: Array, want: Array, axis: int | None = None) -> None:
        """Count one sample. With an axis, its channels are summed apart."""
        if axis is None:
            self.samples.append((label, channel_sums(got.reshape(1, -1), want.reshape(1, -1))))
        else:
            sides = (np.moveaxis(side, axis, 0).reshape(side.shape[axis], -1) for side in (got, want))
            self.samples.append((label, channel_sums(*sides)))

    def add_winners(self, got: Array, want: Array, ties: Callable[[Array], Array] | None = None) -> None:
        """Along the last axis. `ties` gives, for the reference's best values, the least that are as good."""
        got, want = (np.asarray(side, np.float32 if side.itemsize < 4 else None) for side in (got, want))
        best, chosen = want.max(-1), got.argmax(-1)
        if ties:
            hits = np.take_along_axis(want, chosen[..., None], -1)[..., 0] >= ties(best)
        else:
            hits = chosen == want.argmax(-1)
        self.top1.add(int(np.count_nonzero(hits & ~np.isnan(best))), int(np.count_nonzero(~np.isnan(best))))

    def of_channels(self, channels: Array) -> Tally:
        return Tally([(label, rows[channels]) for label, rows in self.samples])

    def total(self) -> Sums:
        return pooled([rows for _, rows in self.samples])

    def result(self, least_size: float = 0.0, flat: float = 1e-4) -> Result:
        """Errors are measured against at least `least_size`. Values that vary by less than `flat` have no pattern."""
        each = [(label, pooled(rows)) for label, rows in self.samples]
        samples = [(label, sums) for label, sums in each if sums.size >= FEW_VALUES]
        if (small := pooled(np.array([sums for _, sums in each if sums.size < FEW_VALUES]))).size:
            samples.append(("", small))
        figures = {n: r.hits / r.total for n, r in (("top1", self.top1), ("agreement", self.agreement)) if r.total}
        if not samples:
            return Result([], figures)
        typical = float(np.median([sums.mean_square for _, sums in samples]))
        least = max(typical * QUIET**2, least_size**2)
        scores = [Score(label, *sums.error_and_cosine(least, flat)) for label, sums in samples]
        errors, cosines = [score.error for score in scores], [score.cosine for score in scores]
        means = {"error": float(np.mean(errors)), "worst_error": max(errors)}
        means |= {"cosine": float(np.mean(cosines)), "worst_cosine": min(cosines)}
        return Result(scores, means | figures)


def new_non_finite(got: Array, want: Array) -> int:
    """How many values are NaN or infinite where the reference is finite."""
    if not is_float(got):
        return 0
    if got.shape != want.shape:
        return int(np.count_nonzero(~np.isfinite(got))) if np.isfinite(want).all() else 0
    return int(np.count_nonzero((~np.isfinite(got) & np.isfinite(want)) | (np.isnan(got) & ~np.isnan(want))))
