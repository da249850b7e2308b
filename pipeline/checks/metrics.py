"""How close an output is to its reference, by measures that garbage does not pass."""

from __future__ import annotations

import math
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


class Score(NamedTuple):
    """Of one sample."""

    label: str
    error: float
    cosine: float


@dataclass
class Tally:
    """Everything that was seen of one output. It keeps a few numbers for each sample, and no values."""

    samples: list[tuple[str, Array]] = field(default_factory=list)
    pooled: Array = field(default_factory=lambda: np.zeros(7))
    top1: Array = field(default_factory=lambda: np.zeros(2))
    agreement: Array = field(default_factory=lambda: np.zeros(2))

    def add(self, label: str, got: Array, want: Array) -> None:
        """Count one sample."""
        if not is_float(want):
            self.agreement += (np.count_nonzero(got == want), want.size)
            return
        got, want = (np.asarray(side, np.float32 if side.itemsize < 4 else None) for side in (got, want))
        if want.ndim and want.shape[-1] > 1 and want.size:
            self.top1 += (np.count_nonzero(got.argmax(-1) == want.argmax(-1)), want.size // want.shape[-1])
        got, want = got.reshape(-1), want.reshape(-1)
        sums = sum((_sums(got[i : i + _CHUNK], want[i : i + _CHUNK]) for i in range(0, want.size, _CHUNK)), np.zeros(7))
        if sums[0] < _FEW_VALUES:
            self.pooled += sums
        else:
            self.samples.append((label, sums))

    def scores(self) -> list[Score]:
        samples = self.samples + [("", self.pooled)] * bool(self.pooled[0])
        typical = float(np.median([sums[4] / sums[0] for _, sums in samples])) if samples else 0.0
        return [Score(label, *_score(sums, typical * _QUIET**2)) for label, sums in samples]

    def figures(self) -> dict[str, float]:
        figures: dict[str, float] = {}
        if scores := self.scores():
            errors, cosines = [score.error for score in scores], [score.cosine for score in scores]
            figures.update(error=float(np.mean(errors)), worst_error=max(errors))
            figures.update(cosine=float(np.mean(cosines)), worst_cosine=min(cosines))
        for name, (hits, total) in (("top1", self.top1), ("agreement", self.agreement)):
            if total:
                figures[name] = float(hits / total)
        return figures


def _sums(got: Array, want: Array) -> Array:
    # Masked logits would swamp every other value.
    counted = np.isfinite(got) & np.isfinite(want) & ((want > _MASKED) | (got > _MASKED))
    got, want = got[counted].astype(np.float64), want[counted].astype(np.float64)
    difference = got - want
    return np.array([want.size, got.sum(), want.sum(), got @ got, want @ want, got @ want, difference @ difference])


def _score(sums: Array, quietest: float) -> tuple[float, float]:
    count, got, want, got_squares, want_squares, products, differences = map(float, sums)
    error = math.sqrt(differences / max(want_squares, quietest * count, 1e-20))
    spreads = (got_squares - got * got / count, want_squares - want * want / count)
    if count < _FEW_VALUES or spreads[1] <= 1e-8 * want_squares or want_squares < quietest * count:
        # There is no pattern to follow, so this is the cosine that noise of the same size would leave.
        return error, 1 / math.hypot(1, error)
    if spreads[0] <= 0:
        return error, 0.0
    return error, min(1.0, (products - got * want / count) / math.sqrt(spreads[0] * spreads[1]))


def new_non_finite(got: Array, want: Array) -> int:
    """How many values are NaN or infinite where the reference is finite."""
    if not is_float(got):
        return 0
    if got.shape != want.shape:
        return int(np.count_nonzero(~np.isfinite(got))) if np.isfinite(want).all() else 0
    return int(np.count_nonzero((~np.isfinite(got) & np.isfinite(want)) | (np.isnan(got) & ~np.isnan(want))))
