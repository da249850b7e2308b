"""Judges outputs at a given precision, for the `precision` and `engine` checks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config import Precision
from ..config.verify_section import VerifySettings
from ..errors import Diagnostic
from ..graph.arrays import Array
from ..graph.shapes.declared import read_declared
from . import padding, sets
from .criteria import Criteria
from .metrics import OutputMetrics, is_float, new_non_finite, sample_count
from .tolerances import METRIC_NAMES, shortfall

Tensors = Mapping[str, Array]


@dataclass(frozen=True)
class Verdict:
    errors: tuple[Diagnostic, ...]
    warnings: tuple[Diagnostic, ...]
    figures: dict[str, Any]
    """The worst of each metric over the outputs, and under `outputs` each output's own."""
    summary: str


class OutputJudge:
    """Takes the outputs of any number of calls, then gives one verdict on them all."""

    def __init__(self, criteria: Criteria) -> None:
        self.criteria = criteria
        self.metrics: defaultdict[str, OutputMetrics] = defaultdict(OutputMetrics)
        self.faults: dict[str, str] = {}
        """For each output, the first thing about it that no tolerance excuses."""
        self.overflowed: list[str] = []
        """The labels of the calls that gave a new NaN or infinity."""

    @classmethod
    def for_graph(cls, typed: Path, precision: Precision, settings: VerifySettings) -> OutputJudge:
        return cls(Criteria.of(read_declared(typed), precision, settings))

    def add(self, label: str, feed: Tensors, got: Tensors, want: Tensors, scored: bool = True) -> None:
        """Count one call. If it is not `scored`, only shapes, NaNs and infinities count."""
        batch = sample_count(feed)
        real = padding.real_positions(self.criteria.mask, feed)
        groups: dict[str, dict[str, tuple[list[Array], list[Array]]]] = defaultdict(dict)
        for name, expected in want.items():
            if name not in got:
                self.faults.setdefault(name, "is missing")
                continue
            actual = got[name]
            items = sets.item_lists(actual, expected, batch) if name in self.criteria.selected else None
            if count := new_non_finite(actual, expected):
                self.faults.setdefault(name, f"has {count} NaN or infinite values that fp32 has not, at {label}")
                self.overflowed.append(label)
            elif is_float(actual) != is_float(expected):
                self.faults.setdefault(name, f"has type {actual.dtype}, not {expected.dtype}")
            elif items is None and actual.shape != expected.shape:
                self.faults.setdefault(name, f"has shape {list(actual.shape)}, not {list(expected.shape)}, at {label}")
            elif scored and items is not None:
                groups[self.criteria.selected[name]][name] = items
            elif scored:
                for ours, theirs in _samples(actual, expected, batch, real):
                    self.metrics[name].add(label, ours, theirs)
        for lists in groups.values():
            for names in sets.same_counts(lists):
                self._add_sets(label, {name: lists[name] for name in names})

    def _add_sets(self, label: str, lists: Mapping[str, tuple[list[Array], list[Array]]]) -> None:
        for index in range(len(next(iter(lists.values()))[0])):
            got = {name: ours[index] for name, (ours, _) in lists.items()}
            want = {name: theirs[index] for name, (_, theirs) in lists.items()}
            ours, theirs, share = sets.match(got, want)
            for name in lists:
                count = max(len(got[name]), len(want[name]))
                self.metrics[name].agreement.add(share * count, count)
                if is_float(want[name]):
                    self.metrics[name].add(label, got[name][ours], want[name][theirs])

    def verdict(self) -> Verdict:
        errors = [Diagnostic(f"output {name!r} {fault}") for name, fault in self.faults.items()]
        warnings = []
        for name in self.metrics:
            failures, misses = self._excesses(name)
            if failures:
                errors.append(failures[0])
            elif misses:
                warnings.append(misses[0])
        outputs = {name: metrics.figures() for name, metrics in self.metrics.items()}
        worst = _worst(outputs)
        shown = [metric for metric in ("error", "cosine", "agreement") if metric in worst]
        summary = ", ".join(f"{METRIC_NAMES[metric]} {written(metric, worst[metric])}" for metric in shown)
        return Verdict(tuple(errors), tuple(warnings), {**worst, "outputs": outputs}, summary or "no value to score")

    def _excesses(self, name: str) -> tuple[list[Diagnostic], list[Diagnostic]]:
        """The metrics whose worst sample is past the limit, and the others whose mean misses the aim."""
        precision, figures = self.criteria.precision, self.metrics[name].figures()
        advice = f"keep more in a higher precision with `calibration.keep`, or set `verify.tolerance.{precision}`"

        def told(metric: str, value: float, ending: str) -> Diagnostic:
            message = f"output {name!r} has {METRIC_NAMES[metric]} {written(metric, value)} in {precision}{ending}"
            return Diagnostic(message, help="" if precision == "fp32" else advice)

        failures, misses = [], []
        for metric, level in self.criteria.levels(name).items():
            if metric not in figures:
                continue
            worst = figures.get(f"worst_{metric}", figures[metric])
            if shortfall(metric, worst) > shortfall(metric, level.fail):
                labels = [s.label for s in self.metrics[name].scores() if s.label and worst in (s.error, s.cosine)]
                place = f" at {labels[0]}" if labels else ""
                failures.append(told(metric, worst, f"{place}; the limit is {level.fail:.4g}"))
            elif shortfall(metric, figures[metric]) > shortfall(metric, level.warn):
                misses.append(told(metric, figures[metric], f"; the aim is {level.warn:.4g}"))
        return failures, misses


def written(metric: str, value: float) -> str:
    """A figure with the digits that tell it from a perfect one."""
    if metric == "error":
        return f"{value:.2g}"
    digits = next((digits for digits in (4, 6, 8) if 1 - value >= 10.0 ** (1 - digits)), 4)
    return f"{value:.{digits}f}"


def _samples(got: Array, want: Array, batch: int, real: Array | None) -> Iterator[tuple[Array, Array]]:
    if want.ndim < 2 or len(want) != batch:
        yield got, want
    elif real is not None and want.shape[:2] == real.shape:
        yield from ((ours[keep], theirs[keep]) for ours, theirs, keep in zip(got, want, real, strict=True))
    else:
        yield from zip(got, want, strict=True)


def _worst(outputs: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    worst: dict[str, float] = {}
    for figures in outputs.values():
        for key, value in figures.items():
            worst[key] = (max if key.endswith("error") else min)(worst.get(key, value), value)
    return worst
