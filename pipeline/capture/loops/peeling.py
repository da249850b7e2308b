"""Chooses which passes of a loop are traced on their own. The first and the last often differ from the rest."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from .obstacle import LoopObstacle
from .rewriting import GOES_ON
from .rolling import Context, Rolling
from .sequences import Run
from .state import State
from .turns import Integer

MAX_PEELED = 2


@dataclass
class Loop:
    context: Context
    items: Run
    body: Callable[[Any], int]
    temporaries: Collection[str] = ()
    read_later: Collection[str] = ()

    def trace(self) -> Integer:
        """Returns the outcome of the last pass."""
        obstacles: list[LoopObstacle] = []
        count = self.items.count
        for done in itertools.count():
            if done <= MAX_PEELED:
                try:
                    if found := self._rehearsed(done):
                        return self._record(*found)
                except LoopObstacle as obstacle:
                    obstacles.append(obstacle)
            elif not self._can_be_unrolled():
                raise obstacles[-1]
            elif count is not None:
                count = int(count)
            if count is not None and not done < count:
                break
            if (outcome := self.body(self.items.at(done))) != GOES_ON:
                return outcome
        return GOES_ON

    def _rehearsed(self, done: int) -> tuple[Rolling, Integer | None] | None:
        """The passes from here on, and the last if it is left out of them. None if this pass should be too."""
        count = None if self.items.count is None else self.context.turns.at_least_zero(self.items.count - done)
        if count is None:
            count = self._rolling(done, None).bound()
        try:
            rolling = self._rolling(done, count)
        except LoopObstacle as obstacle:
            if shorter := self._without_the_last(done, count):
                return shorter
            raise obstacle from None
        if not done and rolling.singles_out(first=True):
            return None
        return (rolling.singles_out(first=False) and self._without_the_last(done, count)) or (rolling, None)

    def _without_the_last(self, done: int, count: Integer) -> tuple[Rolling, Integer] | None:
        try:
            rolling = self._rolling(done, self.context.turns.at_least_zero(count - 1))
        except LoopObstacle:
            return None
        return (rolling, done + count - 1) if all(path.goes_on for path in rolling.paths) and count > 0 else None

    def _rolling(self, done: int, count: Integer | None) -> Rolling:
        state = State(self.body, self.temporaries, self.context.turns, is_first_pass=not done)
        rolling = Rolling(self.context, state, lambda turn: self.body(self.items.at(done + turn)), count)
        rolling.rehearse()
        if any(path.writes.has_varying_shapes for path in rolling.paths) and self._can_be_unrolled():
            raise LoopObstacle("its shapes change from pass to pass", "")
        return rolling

    def _record(self, rolling: Rolling, last: Integer | None) -> Integer:
        outcome = rolling.record(self.read_later)
        if last is None:
            return outcome
        self.context.last_passes += 1
        try:
            return self.body(self.items.at(last))
        finally:
            self.context.last_passes -= 1

    def _can_be_unrolled(self) -> bool:
        """Into a variant for each of its lengths."""
        count = self.items.count
        is_dynamic = count is not None and not isinstance(count, int)
        return is_dynamic and self.context.turns.has_few_values(count, self.context.max_paths)
