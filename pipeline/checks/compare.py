"""Whether two fp32 computations agree, for the `export` and `fix` checks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..graph.arrays import Array

RELATIVE_TOLERANCE = 1e-3
PEAK_TOLERANCE = 1e-4
"""Of the output's largest value: sums that cancel keep the rounding error of their terms."""
SMALLEST_PEAK = 1e-2
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Comparison:
    problem: str | None
    """The first way in which the outputs differ, or None when they agree."""
    error: float = 0.0
    """The largest difference, as a share of its output's largest value."""
    output: str = ""


def compare_outputs(got: Mapping[str, Array], want: Mapping[str, Array]) -> Comparison:
    worst = 0.0
    for name, expected in want.items():
        if name not in got:
            return Comparison(f"output {name!r} is missing", output=name)
        result = compare_arrays(got[name], expected)
        if result.problem:
            return Comparison(f"output {name!r} {result.problem}", result.error, name)
        worst = max(worst, result.error)
    return Comparison(None, worst)


def compare_arrays(got: Array, want: Array) -> Comparison:
    if got.shape != want.shape:
        return Comparison(f"has shape {list(got.shape)}, not {list(want.shape)}")
    if _kind(got) != _kind(want):
        return Comparison(f"has type {got.dtype}, not {want.dtype}")
    if _kind(want) != "f":
        wrong = int(np.count_nonzero(got != want))
        return Comparison(f"differs in {wrong} of {want.size} values" if wrong else None)
    return _compare_floats(got.reshape(-1), want.reshape(-1))


def _kind(array: Array) -> str:
    return "f" if "float" in array.dtype.name else array.dtype.kind


def _compare_floats(got: Array, want: Array) -> Comparison:
    chunks = [slice(start, start + _CHUNK) for start in range(0, want.size, _CHUNK)]
    peak = max([SMALLEST_PEAK, *(_finite_peak(want[chunk].astype(np.float64)) for chunk in chunks)])
    # A model that itself computes in 16 bits cannot be reproduced more closely than its own rounding.
    own_rounding = {"float16": 2.0**-8, "bfloat16": 2.0**-5}.get(want.dtype.name, 0.0)
    relative, absolute = max(RELATIVE_TOLERANCE, own_rounding), max(PEAK_TOLERANCE, own_rounding) * peak
    largest, wrong, non_finite = 0.0, 0, 0
    for chunk in chunks:
        actual, expected = got[chunk].astype(np.float64), want[chunk].astype(np.float64)
        with np.errstate(invalid="ignore"):
            far = ~np.isclose(actual, expected, relative, absolute, equal_nan=True)
            difference = actual - expected
        largest = max(largest, _finite_peak(difference))
        wrong += int(far.sum())
        non_finite += int((far & ~np.isfinite(difference)).sum())
    if non_finite:
        return Comparison(f"differs in {non_finite} values that are NaN or infinite on one side", largest / peak)
    problem = f"differs by up to {largest:.3g} in {wrong} of {want.size} values (the largest is {peak:.3g})"
    return Comparison(problem if wrong else None, largest / peak)


def _finite_peak(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0.0))
