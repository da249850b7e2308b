"""Whether a typed graph is accurate enough."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ...checks.criteria import Criteria
from ...checks.judge import OutputJudge, written
from ...checks.metrics import sample_count
from ...checks.parts import Part
from ...checks.references import Reference
from ...checks.sequence import with_own_state
from ...checks.tolerances import METRIC_NAMES, shortfall
from ...config import Config, user_code
from ...errors import Diagnostic, InputError
from ...graph.arrays import Feed
from ...graph.files import Document
from ..measure.emulate import Emulator, RunError

_STANDARD_ERRORS = 2
"""A mean over few samples must clear its target by this much, so that other samples are likely to meet it too."""


@dataclass(frozen=True)
class Accuracy:
    misses: tuple[str, ...]
    """Each way in which the target was not met, with the figure that was reached."""
    figures: dict[str, float] = field(default_factory=dict)
    is_strictly_met: bool = False
    """With class scores held to their own level, which is no miss."""


class Goal:
    """The target on the held-out samples, and `verify`'s tolerances on the stored references.

    A graph that is given to it is used up.
    """

    def __init__(self, config: Config, criteria: Criteria, held_out: Sequence[Reference], stored: Sequence[Reference]):
        self.config, self.criteria, self.held_out, self.stored = config, criteria, held_out, stored
        self.target = config.calibration.target
        self._where = config.where("calibration", "target", "metric")
        self._metric: Callable[[Feed, Feed], float] | None = None
        if self.target and self.target.metric:
            self._metric = user_code.resolve(self.target.metric, config.folder, self._where)

    def on_held_out_alone(self) -> Goal:
        return Goal(self.config, self.criteria, self.held_out, self.held_out)

    def accuracy(self, typed: Document) -> Accuracy:
        try:
            run = Emulator(typed, in_place=True).run
            judge, own = self._judged(run, self.held_out, self._metric is not None)
            misses = [f"output {name!r} {fault}" for name, fault in judge.faults.items()]
            misses += self._misses(judge.without_class_scores(), own)
            figures = {key: value for key, value in judge.verdict().figures.items() if key != "outputs"}
            if own is not None:
                figures["metric"] = own
            if misses:
                return Accuracy(tuple(misses), figures)
            on_stored = judge if self.stored == self.held_out else self._judged(run, self.stored)[0]
        except RunError as error:
            return Accuracy((error.diagnostics[0].message,))
        is_strictly_met = not (any(self._misses(judge, own)) or self.objections(on_stored))
        return Accuracy(self.objections(on_stored.without_class_scores()), figures, is_strictly_met)

    def objections(self, on_stored: OutputJudge) -> tuple[str, ...]:
        """A stated target may ask for less than the level at which `verify` warns."""
        verdict = on_stored.verdict()
        return tuple(each.message for each in (verdict.errors if self.target else verdict.errors + verdict.warnings))

    def loss(self, typed: Document, references: Sequence[Reference], given: Sequence[Feed]) -> float:
        """A figure that adds up, roughly, over the layers that cause it. `given` are further inputs for each."""
        further = iter(given)
        try:
            emulator = Emulator(typed, in_place=True, on_gpu=True)
            judge, _ = self._judged(lambda feed: emulator.run(feed | next(further)), references)
        except RunError:
            return math.inf
        losses = []
        for result in judge.results().values():
            scores = [score.error**2 / 2 + 1 - score.cosine for score in result.scores]
            losses.append(float(np.mean(scores or [0])) + 1 - result.figures.get("agreement", 1))
        return math.inf if judge.faults else sum(losses)

    def _judged(
        self, run: Callable[[Feed], Feed], references: Sequence[Reference], own: bool = False
    ) -> tuple[OutputJudge, float | None]:
        judge, values, weights = OutputJudge(self.criteria), [], []
        for reference, feed, got in with_own_state(run, references):
            want = reference.outputs()
            judge.add(reference.label, feed, got, want)
            if own:
                values.append(self._own_metric(got, want))
                weights.append(sample_count(feed))
        return judge, float(np.average(values, weights=weights)) if values else None

    def _own_metric(self, got: Feed, want: Feed) -> float:
        assert self._metric is not None
        with user_code.running("the target's metric", self.config.folder, self._where):
            value = self._metric(got, want)
        try:
            return float(value)
        except (TypeError, ValueError):
            message = f"the target's metric returned {type(value).__name__}, not a number"
            raise InputError(Diagnostic(message, self._where)) from None

    def _misses(self, judge: OutputJudge, own: float | None) -> Iterator[str]:
        if self.target is None:
            yield from _shortfalls(judge, partial(_warning_levels, judge.criteria))
            return
        if self.target.at_least is not None and own is not None and not own >= self.target.at_least:
            yield f"{self.target.metric} is {own:.6g}, and the target is {self.target.at_least:.6g}"
        aims = self.target.model_dump(include={"error", "cosine", "top1"}, exclude_none=True)
        yield from _shortfalls(judge, lambda part: aims)
        for metric in aims:
            if not judge.faults and all(_figure(figures, metric) is None for _, figures in judge.results().values()):
                where = self.config.where("calibration", "target", metric)
                raise InputError(Diagnostic(f"no output of this model has a {METRIC_NAMES[metric]} to measure", where))


def _warning_levels(criteria: Criteria, part: Part) -> dict[str, float]:
    return {metric: level.warn for metric, level in criteria.levels(part).items()}


def _figure(figures: dict[str, float], metric: str) -> float | None:
    """An integer output, such as a class, is its own top-1."""
    return figures.get(metric, figures.get("agreement") if metric == "top1" else None)


def _shortfalls(judge: OutputJudge, aims: Callable[[Part], dict[str, float]]) -> Iterator[str]:
    for part, (scores, figures) in judge.results().items():
        for metric, aim in aims(part).items():
            value, varies = _figure(figures, metric), metric in ("error", "cosine") and len(scores) > 1
            spread = np.std([getattr(score, metric) for score in scores], ddof=1) if varies else 0.0
            margin = _STANDARD_ERRORS * float(spread) / math.sqrt(max(len(scores), 1))
            if value is not None and shortfall(metric, value) + margin > shortfall(metric, aim):
                reached = f"{written(metric, value)} ± {margin:.1g}" if margin else written(metric, value)
                yield f"{part} has {METRIC_NAMES[metric]} {reached}, and the target is {aim:.10g}"
