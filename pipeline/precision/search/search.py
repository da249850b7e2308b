"""Moves the fewest nodes up in precision that meet the goal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from itertools import chain
from pathlib import Path

from ...checks.check import Check
from ...checks.metrics import sample_count
from ...errors import ConversionError, Diagnostic
from ...graph.arrays import Feed
from ...graph.ir import Body
from ...graph.operators import EXACT, HEAVY
from ..check import Checked
from ..int8.quantize import quantise
from ..measure import samples
from ..measure.emulate import Emulator
from ..measure.share import layer_sizes, multiplications
from ..plan import Choice, Plan
from .goal import Accuracy, Goal
from .ranking import Group, fewest, ranked
from .resuming import Resumer

_RANKING_MULTIPLICATIONS = 3e11
"""The work that ranking may take. It is counted and not timed, so that the result is the same on every machine."""
_RANKING_SAMPLES = 8
_FEWEST_TRIALS, _MOST_TRIALS = 24, 64
_SPARE_WEIGHTS = 0.15
"""The share of the weights that may be moved up for the sake of class scores."""


class Search:
    def __init__(
        self, plan: Plan, goal: Goal, scratch: Path, before_ranking: Callable[[], None] = lambda: None
    ) -> None:
        self.plan, self.scratch, self._whole_goal = plan, scratch, goal
        self._before_ranking = cache(before_ranking)
        self.config, self.settings = plan.config, plan.config.calibration
        self.nodes, self.layers = list(plan.exact.graph.walk()), plan.layers
        self._aim_at(goal.on_held_out_alone())

    def _aim_at(self, goal: Goal) -> None:
        self.goal = goal
        self._tried: dict[Choice, Accuracy] = {}

    def accuracy(self, choice: Choice) -> Accuracy:
        if choice not in self._tried:
            self._tried[choice] = self.goal.accuracy(self.plan.typed(choice))
        return self._tried[choice]

    def _meets_goal(self, choice: Choice) -> bool:
        return not self.accuracy(choice).misses

    def _meets_strict_goal(self, choice: Choice) -> bool:
        return self.accuracy(choice).is_strictly_met

    def choose(self, write_and_check: Callable[[Choice], Checked]) -> tuple[Choice, Check]:
        """By the held-out samples. The stored references join in each trial only if their check objects to that."""
        checked = lru_cache(maxsize=1)(write_and_check)
        # Noise says too little to give up speed for.
        if self._has_only_noise() and checked(Choice()).check.status != "failed":
            return Choice(), checked(Choice()).check
        choice = self._choose()
        if self._is_overruled(choice, checked(choice)):
            self._aim_at(self._whole_goal)
            choice = self._choose()
        return choice, checked(choice).check

    def _has_only_noise(self) -> bool:
        return self.goal.criteria.precision in ("fp16", "bf16") and not (self.config.data or self.settings.target)

    def _is_overruled(self, choice: Choice, checked: Checked) -> bool:
        goal, judge = self._whole_goal, checked.judge
        may_move = self.settings.search or self.settings.target
        if not may_move or goal.stored == goal.held_out or not self._meets_goal(choice):
            return False
        if judge is None:
            return True
        return bool(goal.objections(judge if self._meets_strict_goal(choice) else judge.without_class_scores()))

    def _choose(self) -> Choice:
        choice, target = Choice(), self.settings.target
        if self.settings.search and not self._meets_goal(choice):
            choice = Choice(to_half=frozenset(self._movable(self.layers)))
            if not self._meets_goal(choice):
                choice = self._search_halves(choice)
            if self.layers and self._meets_goal(choice):
                choice = self._search_layers(choice)
        if target and not self._meets_goal(choice):
            raise self._unreachable(self.accuracy(choice).misses)
        has_class_scores = bool(self.goal.criteria.class_scores)
        if has_class_scores and self.settings.search and not target and not self._meets_strict_goal(choice):
            choice = self._search_for_class_scores(choice)
        return choice

    def _movable(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self.plan.pinned]

    def _search_halves(self, start: Choice) -> Choice:
        low = self.plan.low()
        # A node that only moves values follows its neighbours.
        names = self._movable(node.name for node in self.nodes if node.name in low and node.op not in EXACT)
        groups = list(self._ranked(names, self.plan.retyper.retype))
        # The last group is never moved, and without a layer in it no 16-bit node would be left.
        heavy = {node.name for node in self.nodes if node.op in HEAVY}
        last = next((group for group in reversed(groups) if heavy.intersection(group)), None)
        groups.sort(key=lambda group: group == last)
        moved = fewest(groups, lambda names: self._meets_goal(replace(start, to_fp32=names)))
        if self.settings.target:
            # A stated target that only pure fp32 meets is out of reach, so one group is left to say by how much.
            return replace(start, to_fp32=moved or frozenset(chain(*groups[:-1])))
        choice = replace(start, to_fp32=moved or frozenset(chain(*groups)))
        # Where the config pins the culprit, moving all the others gains nothing.
        return choice if self._meets_goal(choice) else start

    @cached_property
    def _layer_sensitivity(self) -> dict[Group, float]:
        everything, calibration = {node.name for node in self.nodes}, self.plan.calibration
        return self._ranked(self._movable(self.layers), lambda graph, g: quantise(graph, calibration, g, everything))

    def _search_layers(self, start: Choice) -> Choice:
        if start.to_fp32 and self._meets_goal(replace(start, to_half=frozenset())):
            return replace(start, to_half=frozenset())
        groups = [group for group in self._layer_sensitivity if not start.to_fp32.issuperset(group)]
        moved = fewest(groups, lambda names: self._meets_goal(replace(start, to_half=names)))
        if moved is None and self.settings.target and self._movable(self.layers) == self.layers:
            moved = frozenset(chain(*groups[:-1]))
        return start if moved is None else replace(start, to_half=moved)

    def _search_for_class_scores(self, start: Choice) -> Choice:
        """Moves up the most sensitive layers, as long as they hold few of the weights."""
        sizes = {name: self.plan.calibration.weights[name].values.size for name in self.layers}
        room = _SPARE_WEIGHTS * sum(sizes.values()) - sum(sizes.get(name, 0) for name in start.to_half | start.to_fp32)
        if room <= 0:
            return start
        sensitivity, groups = self._layer_sensitivity, []
        for group in sensitivity:
            if start.to_half.isdisjoint(group) and (size := sum(sizes[name] for name in group)) <= room:
                groups.append(group)
                room -= size

        def moving(names: Iterable[str]) -> Choice:
            return replace(start, to_half=start.to_half.union(names))

        # `fewest` never moves the last group, and here all of them may go.
        moved = fewest([*groups, ()], lambda names: self._meets_strict_goal(moving(names)))
        if not moved and groups:
            # Where the level cannot be reached, the layers of more than average sensitivity are still worth their cost.
            average = sum(sensitivity.values()) / len(sensitivity)
            moved = frozenset(name for group in groups if sensitivity[group] > average for name in group)
        choice = moving(moved or ())
        return choice if self._meets_goal(choice) else start

    def _ranked(self, names: Sequence[str], lower: Callable[[Body, Group], object]) -> dict[Group, float]:
        """The sensitivity of groups of these nodes, each measured with only that group lowered."""
        self._before_ranking()
        exact, profile = self.plan.exact, self.config.profile
        first = next(samples.first_samples(profile, self._ranking_feeds(), 1))
        work = multiplications(exact.graph, Emulator(exact, layer_sizes(exact.graph)).measure(first)[1]).total()
        runs = _RANKING_MULTIPLICATIONS / max(work, 1)
        trials = min(max(int(runs), _FEWEST_TRIALS), _MOST_TRIALS)
        runs_per_trial = max(int(runs / max(min(trials, len(names)), 1)), 1)
        count = min(runs_per_trial * sample_count(first), _RANKING_SAMPLES)
        feeds = samples.first_samples(profile, self._ranking_feeds(), count)
        references = samples.with_outputs(exact, feeds, profile, self.scratch / "ranking.npz")
        resumer = Resumer(exact, [reference.inputs() for reference in references])

        def sensitivity(group: Group) -> float:
            variant = resumer.rest_from(group)
            lower(variant.graph, group)
            return self.goal.loss(variant, references, resumer.given)

        return ranked(names, sensitivity, trials)

    def _ranking_feeds(self) -> Iterable[Feed]:
        """Calibration samples where there are any, so that the held-out ones stay a fair judge."""
        if self.config.data:
            return samples.calibration_feeds(self.config)
        return (reference.inputs() for reference in self.goal.held_out)

    def _unreachable(self, misses: Sequence[str]) -> ConversionError:
        how = "at best" if self.settings.search else "with `search: false`"
        message = f"the accuracy target is out of reach in {self.goal.criteria.precision}: {how}, {misses[0]}"
        advice = "ask for less, or choose a higher precision"
        return ConversionError(Diagnostic(message, self.config.where("calibration", "target"), (*misses[1:],), advice))
