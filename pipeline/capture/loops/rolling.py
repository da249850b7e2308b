"""Traces the passes of one loop as a single pass, for any turn."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import sympy
import torch

from ...errors import SourceLine
from .. import torch_compat
from ..diagnose.source_lines import SourceFinder, summary_of
from ..lowering import Unsupported
from ..tracing.handlers import raised_on_purpose
from .markers import Markers
from .obstacle import LoopObstacle
from .paths import Path, chosen, number
from .rewriting import ENDS, GOES_ON
from .state import State
from .turns import Integer, Turns, expression, margin_of, slope_of
from .writes import Writes


@dataclass
class Context:
    """What the loops of one trace share."""

    turns: Turns
    sources: SourceFinder
    max_paths: int
    running: list[tuple[Path, State]] = field(default_factory=list)
    """Innermost last."""
    checks: list[SourceLine | None] = field(default_factory=list)
    """The lines that raise on some values."""
    last_passes: int = 0


@dataclass
class Rolling:
    context: Context
    state: State
    one_pass: Callable[[Integer], int]
    count: Integer | None
    paths: list[Path] = field(default_factory=list)

    def rehearse(self) -> None:
        """Runs the pass, with nothing recorded, until the state foresees all that it changes."""
        with torch_compat.unrecorded():
            while True:
                self.paths = self._every_path()
                if not self.state.widen(self.paths):
                    return

    def bound(self) -> Integer:
        """The most passes of a `while`, from a test of the turn that every pass must meet to go on."""
        turn = sympy.Dummy(integer=True)

        def margins(path: Path) -> set[Any]:
            found = (margin_of(choice.expression, choice.side) for choice in path.choices)
            return {sympy.expand(each.subs(expression(path.turn), turn)) for each in found if each is not None}

        met = [margins(path) for path in self.paths if path.goes_on]
        for margin in sorted(set.intersection(*met), key=str) if met else ():
            slope, first = slope_of(margin, turn), margin.subs(turn, 0)
            if slope and slope < 0 and self.context.turns.follows_sizes(first):
                failing = [path for path in self.paths if margin not in margins(path)]
                passes = self.context.turns.at_least_zero(self.context.turns.traced(first) - slope) // -slope
                # Unless the test is the loop's own, one more pass begins before it fails.
                return passes if all(path.outcome == ENDS for path in failing) else passes + 1
        raise LoopObstacle(
            "nothing limits its number of passes",
            "write it as `for _ in range(most)` with a `break`, or count the passes in its test",
        )

    def singles_out(self, first: bool) -> bool:
        """Whether a test of the turn would be settled without the first pass, or without the last."""
        for path in self.paths:
            turn = expression(path.turn)
            with self.context.turns.running(path.turn, None if self.count is None else self.count - 1):
                tests = [choice.expression for choice in path.choices if choice.expression is not None]
                if any(self.context.turns.answer(test.subs(turn, turn + int(first))) is not None for test in tests):
                    return True
        return False

    def record(self, read_later: Collection[str]) -> Integer:
        """Puts the loop into the graph, and returns its outcome."""
        markers, turns = Markers(self.count), self.context.turns
        paths = [self._take(markers, [choice.side for choice in path.choices], False) for path in self.paths]
        self.state.feed(paths, read_later, not turns.never_negative(self.count - 1))  # type: ignore[operator]
        stops = not all(path.goes_on for path in paths)
        outcome = chosen(paths, [number(path.outcome) for path in paths])
        markers.carried("outcome", lambda: number(GOES_ON))
        markers.feed("outcome", outcome)
        markers.end(outcome == GOES_ON if stops else None)
        self.state.finish(markers, self.count)
        for write in paths[0].row_writes:
            write.write(markers.rows(write.row), turns)
        return markers.last("outcome").item() if stops else GOES_ON

    def _every_path(self) -> list[Path]:
        markers, paths, pending = Markers(0), list[Path](), [list[bool]()]
        while pending:
            sides = pending.pop()
            path = self._take(markers, sides, True)
            paths += [] if path.raises else [path]
            taken = [choice.side for choice in path.choices]
            pending += [[*taken[:index], not taken[index]] for index in range(len(sides), len(taken))]
            if len(paths) > self.context.max_paths:
                raise too_many_paths()
        if not paths:
            raise LoopObstacle("every path through it raises", "")
        return paths

    def _take(self, markers: Markers, sides: Sequence[bool], is_rehearsal: bool) -> Path:
        context, turn = self.context, cast(torch.SymInt, markers.turn.clone().item())
        torch_compat.assume(turn >= 0)
        if torch_compat.NEEDS_INDEX_BOUNDS and isinstance(self.count, torch.SymInt):
            torch_compat.assume(turn < self.count)
        path = Path(markers, turn, sides, Writes(context.sources.here), is_rehearsal)
        context.running.append((path, self.state))
        try:
            with context.turns.running(turn, self.count):
                self.state.enter(path)
                with torch_compat.intercepting_operators(path.writes.run) if is_rehearsal else contextlib.nullcontext():
                    path.outcome = self.one_pass(turn)
                path.writes.finish()
                self.state.leave(path)
        except Exception as error:
            if not (path.choices and raised_on_purpose(error, context.sources)):
                raise _as_obstacle(error, context.sources) from None
            path.raises = True
            context.checks.append(context.sources.raised(error))
        finally:
            context.running.pop()
            self.state.restore()
        return path


def too_many_paths() -> LoopObstacle:
    reason = "a pass branches too often on values, or on its number"
    return LoopObstacle(reason, "compute both sides and choose with torch.where, or raise export.max_variants")


def _as_obstacle(error: Exception, sources: SourceFinder) -> LoopObstacle:
    where = sources.raised(error)
    if isinstance(error, (LoopObstacle, Unsupported)):
        return LoopObstacle(error.reason, error.help, getattr(error, "where", None) or where)
    if torch_compat.is_undecided_condition(error):
        reason = "Python needs a number that changes from pass to pass, as to index a list or to shape a tensor"
        return LoopObstacle(reason, "keep such numbers to indexing tensors and to arithmetic", where)
    reason = f"one pass cannot be traced for any turn ({summary_of(error)})"
    return LoopObstacle(reason, "use tensor operators on the whole axis", where)
