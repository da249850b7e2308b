"""Judges outputs at a given precision, for the `precision` and `engine` checks."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..config import Precision
from ..config.postprocess_section import BOXES, COUNT
from ..config.verify_section import VerifySettings
from ..errors import Diagnostic
from ..graph.arrays import Array
from ..graph.shapes.declared import read_declared
from . import detections, padding, sets
from .criteria import Criteria
from .metrics import Result, is_float, new_non_finite, sample_count
from .parts import OutputTally, Part
from .pieces import Piece
from .tolerances import METRIC_NAMES, shortfall

Tensors = Mapping[str, Array]


@dataclass(frozen=True)
class Verdict:
    errors: tuple[Diagnostic, ...]
    warnings: tuple[Diagnostic, ...]
    figures: dict[str, Any]
    """The worst of each metric of all, and under `outputs` each output's own: its worst, and its `parts`."""
    summary: str


class OutputJudge:
    """Takes the outputs of any number of calls, then gives one verdict on them all."""

    def __init__(self, criteria: Criteria) -> None:
        self.criteria = criteria
        self.tallies: defaultdict[str, OutputTally] = defaultdict(OutputTally)
        self.faults: dict[str, str] = {}
        """For each output, the first thing about it that no tolerance excuses."""
        self.overflowed: list[Diagnostic] = []
        """Each time that an output had a new NaN or infinity."""

    @classmethod
    def for_graph(cls, typed: Path, precision: Precision, settings: VerifySettings) -> OutputJudge:
        return cls(Criteria.of(read_declared(typed), precision, settings))

    def without_class_scores(self) -> OutputJudge:
        """Of the same calls, with class scores held to no more than other outputs."""
        lenient = copy.copy(self)
        lenient.criteria = replace(self.criteria, class_scores=frozenset())
        return lenient

    def add(self, label: str, feed: Tensors, got: Tensors, want: Tensors, scored: bool = True) -> None:
        """Count one call. If it is not `scored`, only shapes, NaNs and infinities count."""
        batch = sample_count(feed)
        groups: dict[str, dict[str, tuple[list[Array], list[Array]]]] = defaultdict(dict)
        thresholds = self.criteria.thresholds if detections.are_in(want) else None
        detected = detections.OUTPUTS if thresholds else ()
        for name, expected in want.items():
            if name not in got:
                self.faults.setdefault(name, "is missing")
                continue
            actual = got[name]
            is_set = name in self.criteria.selected and name not in detected
            items = sets.item_lists(actual, expected, batch) if is_set else None
            if count := new_non_finite(actual, expected):
                fault = f"has {count} NaN or infinite values that fp32 has not, at {label}"
                self.faults.setdefault(name, fault)
                self.overflowed.append(Diagnostic(f"output {name!r} {fault}"))
            elif is_float(actual) != is_float(expected):
                self.faults.setdefault(name, f"has type {actual.dtype}, not {expected.dtype}")
            elif items is None and actual.shape != expected.shape:
                self.faults.setdefault(name, f"has shape {list(actual.shape)}, not {list(expected.shape)}, at {label}")
            elif scored and items is not None:
                groups[self.criteria.selected[name]][name] = items
            elif scored and name not in detected:
                self._add_values(name, label, feed, actual, expected)
        if thresholds and scored and self.faults.keys().isdisjoint(detected):
            self._add_detections(label, got, want, thresholds.score)
        for lists in groups.values():
            for names in sets.same_counts(lists):
                self._add_sets(label, {name: lists[name] for name in names})

    def _add_values(self, name: str, label: str, feed: Tensors, got: Array, want: Array) -> None:
        tally, batch = self.tallies[name], sample_count(feed)
        reals, followers = padding.real_positions(self.criteria.mask, feed), self.criteria.followers.get(name, ())
        real = padding.laid_over(padding.fitted(reals, followers, want.shape), want.shape)
        if real is not None and is_float(want):
            want = np.where(real, want.astype(np.float32), np.nan)
        elif real is not None:
            got, want = got[real], want[real]
        splitter = self.criteria.splitter
        pieces = list(splitter.split(name, feed, got, want)) if splitter and is_float(want) else []
        tally.add(label, got, want, pieces, batch)

    def _add_sets(self, label: str, lists: Mapping[str, tuple[list[Array], list[Array]]]) -> None:
        for index in range(len(next(iter(lists.values()))[0])):
            got = {name: ours[index] for name, (ours, _) in lists.items()}
            want = {name: theirs[index] for name, (_, theirs) in lists.items()}
            ours, theirs, share = sets.match(got, want)
            for name in lists:
                tally, count = self.tallies[name], max(len(got[name]), len(want[name]))
                tally.whole.agreement.add(share * count, count)
                self._add_items(name, label, got[name][ours], want[name][theirs])

    def _add_items(self, name: str, label: str, got: Array, want: Array) -> None:
        """Those of one set that both sides have."""
        if is_float(want):
            table = [(Piece(channel_axes=(-1,)), got[None], want[None])] if sets.is_table(want) else []
            self.tallies[name].add(label, got[None], want[None], table, 1)

    def _add_detections(self, label: str, got: Tensors, want: Tensors, threshold: float) -> None:
        if fault := detections.form_fault({name: got[name] for name in detections.OUTPUTS if name in want}):
            self.faults[COUNT] = f"{fault}, at {label}"
            return
        radius = self.criteria.levels(Part(BOXES))["error"].fail
        for image in detections.matched(got, want, threshold, radius):
            self.tallies[BOXES].whole.agreement.add(image.found, image.total)
            for name, rows in image.want.items():
                self._add_items(name, label, image.got[name], rows)

    def results(self) -> dict[Part, Result]:
        """Of each output, and then of its parts."""
        return {part: result for name, tally in self.tallies.items() for part, result in tally.results(name)}

    def verdict(self) -> Verdict:
        errors = [Diagnostic(f"output {name!r} {fault}") for name, fault in self.faults.items()]
        warnings, worst_of, outputs = [], [], {}
        for name, tally in self.tallies.items():
            results = dict(tally.results(name))
            excesses = [self._excesses(part, result) for part, result in results.items()]
            # A part says more than the whole, which comes first.
            if failures := [found[0] for found, _ in excesses if found]:
                errors.append(failures[-1])
            elif misses := [found[0] for _, found in excesses if found]:
                warnings.append(misses[-1])
            worst_of.append(_worst(result.figures for result in results.values()))
            parts = {part.name: result.figures for part, result in results.items() if part.name}
            outputs[name] = {**worst_of[-1], **({"parts": parts} if parts else {})}
        worst = _worst(worst_of)
        shown = [metric for metric in ("error", "cosine", "agreement") if metric in worst]
        summary = ", ".join(f"{METRIC_NAMES[metric]} {written(metric, worst[metric])}" for metric in shown)
        return Verdict(tuple(errors), tuple(warnings), {**worst, "outputs": outputs}, summary or "no value to score")

    def _excesses(self, part: Part, result: Result) -> tuple[list[Diagnostic], list[Diagnostic]]:
        """The metrics whose worst sample is past the limit, and the others whose mean misses the aim."""
        precision, figures = self.criteria.precision, result.figures
        advice = f"keep more in a higher precision with `calibration.keep`, or set `verify.tolerance.{precision}`"

        def told(metric: str, value: float, ending: str) -> Diagnostic:
            message = f"{part} has {METRIC_NAMES[metric]} {written(metric, value)} in {precision}{ending}"
            return Diagnostic(message, part.where, help="" if precision == "fp32" else advice)

        failures, misses = [], []
        for metric, level in self.criteria.levels(part).items():
            if metric not in figures:
                continue
            worst = figures.get(f"worst_{metric}", figures[metric])
            if shortfall(metric, worst) > shortfall(metric, level.fail):
                labels = [
                    score.label for score in result.scores if score.label and getattr(score, metric, None) == worst
                ]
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


def _worst(each: Iterable[Mapping[str, float]]) -> dict[str, float]:
    worst: dict[str, float] = {}
    for figures in each:
        for key, value in figures.items():
            worst[key] = (max if key.endswith("error") else min)(worst.get(key, value), value)
    return worst
