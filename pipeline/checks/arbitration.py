"""Decides whether a difference from the reference is the graph's fault, or comes of rounding."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..graph.arrays import Array, Feed
from .compare import Comparison, compare_arrays, compare_outputs, distance, kind_of, part_peaks, peak_of, tolerance
from .near_ties import differ_only_at_near_ties
from .references import Rounding

Jittered = Callable[[Feed, float, int], Feed | None]
"""The reference's outputs with so many units in the last place of seeded noise at each operator that rounds."""

REDRAWS = 12
"""How often other random values are tried, for a probe that falls on a tie."""
_RUNS_LIKE_ROUNDING = 2
_PAST_ROUNDING = (16, 16, 16, 16, 64, 64, 64, 64)
"""Enough to turn any tie that another runtime could turn. Each run does so half the time."""
_TIMES_THE_NOISE = 4
"""How much further off than the reference itself a graph may be."""
_LARGEST_EXCUSED = 0.05
"""Of the output's largest value. Past that, agreeing to within the noise shows nothing."""
_CANCELLED = 1e-6
"""What is left of ordinary numbers that cancel. An output may be nothing else."""


@dataclass(frozen=True)
class Ruling:
    outcome: Literal["right", "wrong", "unstable"]
    """`unstable` is no evidence either way: rounding alone changes the reference as much."""
    comparison: Comparison


def arbitrate(
    got: Mapping[str, Array],
    feed: Feed,
    want: Mapping[str, Array],
    rounding: Rounding,
    jittered: Jittered,
    in_float64: Callable[[Feed], Feed | None] | None = None,
) -> Ruling:
    """The reference is run again only on a difference. What that shows is added to `rounding`."""
    plain = compare_outputs(got, want, rounding.least_scales)
    if not plain.problem:
        return Ruling("right", plain)
    if any(name not in got or kind_of(got[name]) != kind_of(want[name]) for name in want):
        return Ruling("wrong", plain)
    compared = {name: compare_arrays(got[name], want[name], rounding.least_scales.get(name, 0.0)) for name in want}
    right = Ruling("right", Comparison(None, max(comparison.error for comparison in compared.values())))

    differing = [name for name in want if compared[name].problem]

    def disputed() -> list[str]:
        return [name for name in differing if not _within_rounding(name, got[name], want[name], rounding)]

    if not disputed():
        return right
    unjittered = jittered(feed, 0, 0)
    if unjittered and compare_outputs(jittered(feed, 0, 0) or {}, unjittered).problem:
        return Ruling("wrong", plain)  # the model draws noise of its own, which must not pass for rounding
    moved: set[str] = set()

    def jitter(amplitude: float, seed: int) -> Feed:
        if not (unjittered and (run := jittered(feed, amplitude, seed))):
            return {}
        other = {name: _moved_alike(want[name], unjittered[name], run[name]) for name in want}
        moved.update(name for name in differing if _moves_as_far(other[name], got[name], want[name]))
        return other

    # The cheapest evidence comes first.
    for seed in range(_RUNS_LIKE_ROUNDING):
        _add_noise(rounding, same_shapes(jitter(1, seed), want), want)
        if not disputed():
            return right
    if in_float64 and not rounding.exact:
        rounding.exact = same_shapes(in_float64(feed), want)
    if not (names := disputed()):
        return right
    if differ_only_at_near_ties(got, want):
        return Ruling("unstable", plain)
    for seed, amplitude in enumerate(_PAST_ROUNDING, _RUNS_LIKE_ROUNDING):
        if not moved.issuperset(names):
            jitter(amplitude, seed)
    if (name := next((name for name in names if name not in moved), None)) is None:
        return Ruling("unstable", plain)
    return Ruling("wrong", Comparison(f"output {name!r} {compared[name].problem}", compared[name].error, name))


def _moved_alike(want: Array, before: Array, after: Array) -> Array:
    """The reference, moved as the jitter moved a run. How far that run lay from it to begin with is no noise."""
    if before.shape != after.shape:
        return before if after.shape == want.shape else after
    if before.shape != want.shape:
        return after if compare_arrays(after, before).problem else want
    with np.errstate(invalid="ignore", over="ignore"):
        moved = want + (after - before) if kind_of(want) == "f" else np.where(after == want, before, after)
    return np.where(distance(after, before) == 0, want, moved)


def same_shapes(other: Feed | None, want: Mapping[str, Array]) -> Feed:
    """Those outputs of another run that can be held against the reference value by value, in its types."""
    alike = {name: array for name, array in (other or {}).items() if array.shape == want[name].shape}
    with np.errstate(over="ignore"):
        return {name: array.astype(want[name].dtype) for name, array in alike.items()}


def _add_noise(rounding: Rounding, other: Feed, want: Mapping[str, Array]) -> None:
    for name, array in other.items():
        if kind_of(array) == "f":
            rounding.noise[name] = np.maximum(distance(array, want[name]), rounding.noise.get(name, 0))


def _within_rounding(name: str, got: Array, want: Array, rounding: Rounding) -> bool:
    """Whether the graph is about as near to the truth as the reference is. Where that is NaN, anything is."""
    if got.shape != want.shape:
        return False
    least_scale, truth = rounding.least_scales.get(name, 0.0), rounding.exact.get(name, want)
    allowed = tolerance(want, least_scale)
    agrees = distance(got, want) <= allowed
    if kind_of(want) != "f":
        return bool(agrees.all() or (got == truth).all())
    noise = np.nan_to_num(np.maximum(distance(truth, want), rounding.noise.get(name, 0)), posinf=0)
    most = max(_LARGEST_EXCUSED * max(peak_of(want), least_scale), _CANCELLED)
    allowed = allowed + np.minimum(_TIMES_THE_NOISE * part_peaks(noise, least_share=1), most)
    return bool((agrees | np.isnan(want) | (distance(got, truth) <= allowed)).all())


def _moves_as_far(other: Array, got: Array, want: Array) -> bool:
    """Whether rounding moved the reference out of tolerance too, and about as far as the graph lies from it."""
    if other.shape != want.shape:
        return True
    allowed, moved = tolerance(want), distance(other, want)
    furthest = moved.max(initial=0, where=moved > allowed)
    if not furthest or got.shape != want.shape:
        return bool(furthest)
    off = np.where(np.isnan(want), 0, distance(got, want))
    if kind_of(want) == "f" and (lost := np.isinf(off)).any():
        # At a pole, rounding decides between infinity and a huge number that has no right digit.
        least = max(float(np.abs(want[lost].astype(np.float64)).max()) / _TIMES_THE_NOISE, allowed[lost].max())
        if np.isfinite(furthest) and moved[lost].max() <= least:
            return False
        off = np.where(lost, 0, off)
    return bool(furthest >= off.max(initial=0, where=off > allowed) / _TIMES_THE_NOISE)
