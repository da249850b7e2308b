"""Chooses where to clip an activation, from a histogram of its magnitudes."""

from __future__ import annotations

import numpy as np

from ...config.calibration_section import CalibrationSettings
from ...graph.arrays import Array
from .statistics import FEW_VALUES

BINS = 2048
_LEVELS = 127


class Histogram:
    """Magnitudes up to a known peak. Exact zeros are left out: any scale keeps them, and after a ReLU they swamp."""

    def __init__(self, peak: float) -> None:
        self.peak, self.size = peak, 0
        self.counts = np.zeros(BINS)

    def add(self, rows: Array, importance: Array | None = None) -> None:
        """`importance` weighs each channel by how much of its error reaches the next layer's output."""
        magnitudes = np.abs(rows) * np.float32(BINS / self.peak)
        bins = np.minimum(np.ceil(magnitudes), BINS).astype(np.intp).reshape(-1)
        weights = None if importance is None else np.broadcast_to(importance, rows.shape).reshape(-1)
        self.size += rows.size
        self.counts += np.bincount(bins, weights, BINS + 1)[1:]

    def limit(self, settings: CalibrationSettings) -> float:
        """The magnitude that the largest 8-bit number will stand for."""
        if settings.method == "max" or not self.counts.any() or self.size < FEW_VALUES:
            return self.peak
        if settings.method == "percentile":
            kept = int(np.searchsorted(np.cumsum(self.counts), self.counts.sum() * settings.percentile / 100)) + 1
        else:
            cost = _squared_error if settings.method == "mse" else _divergence
            kept = min(range(BINS, _LEVELS, -16), key=lambda bins: cost(self.counts, bins))
        # The room that was left above the largest value seen is for other samples, so the same share of it stays.
        return self.peak * min(1, kept / (np.flatnonzero(self.counts)[-1] + 1.0))


def _squared_error(counts: Array, kept: int) -> float:
    values, step = np.arange(BINS) + 0.5, kept / _LEVELS
    errors = np.where(values > kept, (values - kept) ** 2, np.minimum(values**2, step**2 / 12))
    return float(counts @ errors)


def _divergence(counts: Array, kept: int) -> float:
    """Kullback-Leibler, between the clipped distribution and what the 8-bit levels can tell of it."""
    clipped = counts[:kept].copy()
    clipped[-1] += counts[kept:].sum()
    used, level = clipped > 0, np.arange(kept) * (_LEVELS + 1) // kept
    coarse = (np.bincount(level, counts[:kept]) / np.maximum(np.bincount(level, used), 1))[level][used]
    actual, coarse = clipped[used] / clipped.sum(), np.maximum(coarse / max(coarse.sum(), 1e-30), 1e-12)
    return float(actual @ np.log(actual / coarse))
