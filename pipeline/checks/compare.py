"""Whether two fp32 computations agree, for the `export` and `fix` checks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..graph.arrays import Array

RELATIVE_TOLERANCE = 1e-3
SCALE_TOLERANCE = 1e-4
"""Of the largest value in the same part of the output: sums that cancel keep the rounding error of their terms."""
_FEW_VALUES = 16
_LEAST_SCALE_OF_FEW = 1e-2
"""Of the whole output's. A few values, or a channel of zeros, may be small by chance."""
_LEAST_SCALE = 1e-6
_MASKED = 9e3
"""Masked logits are -1e4, -1e9 or the lowest float, and say nothing of the size of the others."""
_OWN_ROUNDING = {"float16": 2.0**-8, "bfloat16": 2.0**-5}
"""A model that itself computes in 16 bits cannot be reproduced more closely."""


@dataclass(frozen=True)
class Comparison:
    problem: str | None
    """The first way in which the outputs differ, or None when they agree."""
    error: float = 0.0
    """The largest difference, as a share of its output's largest value."""
    output: str = ""


def compare_outputs(
    got: Mapping[str, Array], want: Mapping[str, Array], least_scales: Mapping[str, float] | None = None
) -> Comparison:
    worst = 0.0
    for name, expected in want.items():
        if name not in got:
            return Comparison(f"output {name!r} is missing", output=name)
        result = compare_arrays(got[name], expected, (least_scales or {}).get(name, 0.0))
        if result.problem:
            return Comparison(f"output {name!r} {result.problem}", result.error, name)
        worst = max(worst, result.error)
    return Comparison(None, worst)


def compare_arrays(got: Array, want: Array, least_scale: float = 0.0) -> Comparison:
    """No part of the output is held to a finer scale than `least_scale`."""
    if got.shape != want.shape:
        return Comparison(f"has shape {list(got.shape)}, not {list(want.shape)}")
    if kind_of(got) != kind_of(want):
        return Comparison(f"has type {got.dtype}, not {want.dtype}")
    if kind_of(want) != "f":
        wrong = int(np.count_nonzero(got != want))
        return Comparison(f"differs in {wrong} of {want.size} values" if wrong else None)
    differences, scales = distance(got, want), _scales(want, least_scale)
    far = differences > _tolerance(want, scales)
    measured, peak = np.isfinite(differences), max(peak_of(want), least_scale)
    error = float(differences.max(initial=0, where=measured)) / peak if peak else 0.0
    if non_finite := np.count_nonzero(~measured):
        return Comparison(f"differs in {non_finite} values that are NaN or infinite on one side", error)
    if not far.any():
        return Comparison(None, error)
    worst = np.unravel_index(np.where(far, differences, 0).argmax(), want.shape)
    scale = np.broadcast_to(scales, want.shape)[worst]
    count = f"{np.count_nonzero(far)} of {want.size} values"
    return Comparison(f"differs by up to {differences[worst]:.3g} in {count} (those nearby reach {scale:.3g})", error)


def kind_of(array: Array) -> str:
    return "f" if "float" in array.dtype.name else array.dtype.kind


def distance(got: Array, want: Array) -> Array:
    """Of each value: zero where both are NaN or the same infinity, and infinite where only one is."""
    if kind_of(want) != "f":
        return np.where(got == want, np.float32(0), np.float32(np.inf))
    got, want = _widened(got), _widened(want)
    with np.errstate(invalid="ignore", over="ignore"):
        differences = np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf)
    return np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, differences)


def tolerance(want: Array, least_scale: float = 0.0) -> Array:
    """How far each value may lie from this one."""
    return _tolerance(want, _scales(want, least_scale)) if kind_of(want) == "f" else np.zeros(want.shape, np.float32)


def _tolerance(want: Array, scales: Array) -> Array:
    own_rounding = _OWN_ROUNDING.get(want.dtype.name, 0.0)
    finite = np.nan_to_num(np.abs(_widened(want)), nan=0, posinf=0)
    return np.asarray(max(RELATIVE_TOLERANCE, own_rounding) * finite + max(SCALE_TOLERANCE, own_rounding) * scales)


def peak_of(want: Array) -> float:
    return float(_magnitudes(want).max(initial=0))


def _scales(want: Array, least_scale: float) -> Array:
    """For each value, the largest in its part. Boxes in pixels must not hide the scores beside them."""
    magnitudes = _magnitudes(want)
    peak = float(magnitudes.max(initial=0))
    if want.dtype.name in _OWN_ROUNDING:
        return np.asarray(max(peak, least_scale))
    peaks = part_peaks(magnitudes)
    return np.maximum(np.where(peaks > 0, peaks, _LEAST_SCALE_OF_FEW * peak), max(_LEAST_SCALE * peak, least_scale))


def part_peaks(magnitudes: Array, least_share: float = _LEAST_SCALE_OF_FEW) -> Array:
    """For each value, the largest of its channel, row or column, whichever is least.

    Any axis may hold the channels, so each is tried. The pieces of a Concat are runs of channels along its axis.
    A part of few values counts as at least `least_share` of the whole.
    """
    peak = magnitudes.max(initial=0)
    peaks: Array = np.asarray(peak)
    for axis, count in enumerate(magnitudes.shape if magnitudes.size else ()):
        if count > 1:
            others = tuple(other for other in range(magnitudes.ndim) if other != axis)
            own = magnitudes.max(others, keepdims=True)
            few = magnitudes.size // count < _FEW_VALUES
            peaks = np.minimum(peaks, np.maximum(own, least_share * peak) if few else own)
    return peaks


def _magnitudes(want: Array) -> Array:
    """Zero for what is not finite, and for masked values that stand far apart from all the others."""
    magnitudes: Array = np.nan_to_num(np.abs(_widened(want)), nan=0, posinf=0)
    large = magnitudes >= _MASKED
    if large.any():
        largest_other = magnitudes.max(initial=0, where=~large)
        if 0 < largest_other < magnitudes[large].min() / 100:
            return np.where(large, 0, magnitudes)
    return magnitudes


def _widened(array: Array) -> Array:
    return np.asarray(array, np.float32 if array.itemsize < 4 else None)
