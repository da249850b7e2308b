"""Whether a typed graph is accurate enough, and how much harm it does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...checks.judge import OutputJudge, Standard, written
from ...checks.references import Reference
from ...checks.tolerances import METRIC_NAMES, shortfall
from ...config import Config, user_code
from ...errors import Diagnostic, InputError
from ...graph.arrays import Feed
from ..measure.emulate import RunError, Runner, emulated
from ..network import Network

_STANDARD_ERRORS = 2
"""A mean over few samples must clear its target by this much, so that other samples are likely to meet it too."""


@dataclass(frozen=True)
class Outcome:
    misses: tuple[str, ...]
    """Each way in which the target was not met, with the figure that was reached."""
    figures: dict[str, float] = field(default_factory=dict)
    sharp: bool = False
    """Whether class scores meet their stricter level too."""


class Goal:
    """The target on the held-out samples, and `verify`'s tolerances on the stored references."""

    def __init__(self, config: Config, standard: Standard, held_out: Sequence[Reference], stored: Sequence[Reference]):
        self.config, self.held_out, self.stored = config, held_out, stored
        self.strict, self.standard = standard, replace(standard, class_scores=frozenset())
        self.target = config.calibration.target
        self._where = config.where("calibration", "target", "metric")
        self._metric: Callable[[Feed, Feed], float] | None = None
        if self.target and self.target.metric:
            self._metric = user_code.resolve(self.target.metric, config.folder, self._where)

    def outcome(self, typed: Network) -> Outcome:
        try:
            runner = Runner(emulated(typed))
            judge, own = self._judged(runner, self.held_out, self._metric is not None)
            misses = [*(f"output {name!r} {fault}" for name, fault in judge.faults.items()), *self._misses(judge, own)]
            figures = {key: value for key, value in judge.verdict().figures.items() if key != "outputs"}
            sharp = not any(_shortfalls(judge, lambda name: _warning_levels(self.strict, name)))
            if not misses:
                judge = judge if self.stored == self.held_out else self._judged(runner, self.stored)[0]
                verdict = judge.verdict()
                misses = [found.message for found in (*verdict.errors, *(() if self.target else verdict.warnings))]
                judge.standard = self.strict
                sharp = sharp and not judge.verdict().warnings
        except RunError as error:
            return Outcome((error.diagnostics[0].message,))
        return Outcome(tuple(misses), figures if own is None else {**figures, "metric": own}, sharp and not misses)

    def damage(self, typed: Network, references: Sequence[Reference]) -> float:
        """A figure that adds up, roughly, over the layers that cause it."""
        try:
            judge = self._judged(Runner(emulated(typed)), references)[0]
        except RunError:
            return math.inf
        harms = []
        for tally in judge.tallies.values():
            scores = [error**2 / 2 + 1 - cosine for _, error, cosine in tally.scores()]
            harms.append(float(np.mean(scores or [0])) + 1 - tally.figures().get("agreement", 1))
        return math.inf if judge.faults else sum(harms)

    def _judged(
        self, runner: Runner, references: Sequence[Reference], own: bool = False
    ) -> tuple[OutputJudge, float | None]:
        judge, values, weights = OutputJudge(self.standard), [], []
        for reference in references:
            feed, want = reference.inputs(), reference.outputs()
            got = runner.run(feed)
            judge.add(reference.label, feed, got, want)
            if own:
                values.append(self._own_metric(got, want))
                weights.append(next((len(value) for value in feed.values() if value.ndim > 1), 1))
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
            yield from _shortfalls(judge, lambda name: _warning_levels(self.standard, name))
            return
        if self.target.at_least is not None and own is not None and not own >= self.target.at_least:
            yield f"{self.target.metric} is {own:.6g}, and the target is {self.target.at_least:.6g}"
        aims = self.target.model_dump(include={"error", "cosine", "top1"}, exclude_none=True)
        yield from _shortfalls(judge, lambda name: aims)
        for metric in () if judge.faults else aims:
            if all(_figure(tally.figures(), metric) is None for tally in judge.tallies.values()):
                where = self.config.where("calibration", "target", metric)
                raise InputError(Diagnostic(f"no output of this model has a {METRIC_NAMES[metric]} to measure", where))


def _warning_levels(standard: Standard, output: str) -> dict[str, float]:
    return {metric: level.warn for metric, level in standard.levels(output).items()}


def _figure(figures: dict[str, float], metric: str) -> float | None:
    """An integer output, such as a class, is its own top-1."""
    return figures.get(metric, figures.get("agreement") if metric == "top1" else None)


def _shortfalls(judge: OutputJudge, aims: Callable[[str], dict[str, float]]) -> Iterator[str]:
    for name, tally in judge.tallies.items():
        figures, scores = tally.figures(), tally.scores()
        for metric, aim in aims(name).items():
            value, varies = _figure(figures, metric), metric in ("error", "cosine") and len(scores) > 1
            spread = np.std([getattr(score, metric) for score in scores], ddof=1) if varies else 0.0
            margin = _STANDARD_ERRORS * float(spread) / math.sqrt(max(len(scores), 1))
            if value is not None and shortfall(metric, value) + margin > shortfall(metric, aim):
                reached = f"{written(metric, value)}{f' ± {margin:.1g}' if margin else ''}"
                yield f"output {name!r} has {METRIC_NAMES[metric]} {reached}, and the target is {aim:.10g}"
