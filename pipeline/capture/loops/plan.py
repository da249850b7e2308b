"""Finds the loops that a trace cannot unroll, so that the next trace takes them as loops."""

from __future__ import annotations

import ast
import sys
from collections import Counter
from dataclasses import dataclass, field
from types import FrameType

from .. import torch_compat
from ..diagnose.source_lines import Place, frames_of, is_model_file, model_stack
from ..diagnose.source_reading import is_check, nodes_of
from ..sizes.space import SizeSpace
from ..tracing.guards import Guard
from .variables import in_scope

_LISTING = frozenset({"range", "unbind", "split", "chunk", "list", "tuple", "sum", "enumerate", "zip", "map"})


class FoundLoop(Exception):
    """The plan has changed, and the search starts again."""


@dataclass
class LoopPlan:
    is_open: bool = False
    """Otherwise every loop is unrolled."""
    files: set[str] = field(default_factory=set)
    """Those whose loops are rewritten."""
    on_values: set[Place] = field(default_factory=set)
    """The loops that no size of an input counts: they end on a test, or a tensor's values give their length."""


class LoopFinder:
    def __init__(self, plan: LoopPlan, space: SizeSpace, max_paths: int) -> None:
        self.plan, self.space, self.max_paths = plan, space, max_paths
        self._decisions: Counter[tuple[Place, int]] = Counter()
        self._found = False

    def stop_if_found(self) -> None:
        if self._found:
            raise FoundLoop

    def note_guard(self, guard: Guard) -> None:
        if not (self.plan.is_open and (guard.is_freezing or guard.kind == "branch") and (frames := _model_frames())):
            return
        file, line = frames[0].f_code.co_filename, frames[0].f_lineno
        found: list[ast.While | None]
        if guard.is_freezing:
            found = [None for node in nodes_of(file) if _lists_on(node, line)]
        else:
            found = [node for node in nodes_of(file) if isinstance(node, ast.While) and line in _lines(node.test)]
        if found and not self.space.always(guard.condition):
            self._add(file, found[0])

    def note_decision(self) -> None:
        frames = _model_frames() if self.plan.is_open else []
        if frames and not is_check(frames[0].f_code.co_filename, frames[0].f_lineno):
            any(map(self._count_exits, frames))

    def note_error(self, error: BaseException) -> None:
        """Tracing ends at the head of a loop whose length depends on values."""
        if not (self.plan.is_open and torch_compat.is_undecided_condition(error)):
            return
        places = ((frame.f_code.co_filename, line) for frame, line in frames_of(error))
        if place := next((place for place in places if is_model_file(place[0])), None):
            for node in nodes_of(place[0]):
                if any(place[1] in _lines(head) for head in _iterables(node)):
                    self._add(place[0], node)

    def _count_exits(self, frame: FrameType) -> bool:
        """A test that can end its loop makes one more path in each pass. False if the line is in no such loop."""
        file, line = frame.f_code.co_filename, frame.f_lineno
        loops = [node for node in nodes_of(file) if isinstance(node, (ast.For, ast.While)) and line in _lines(node)]
        loops = [loop for loop in loops if loop.lineno >= frame.f_code.co_firstlineno and _may_end_early(loop)]
        if not loops:
            return False
        loop = max(loops, key=lambda loop: loop.lineno)
        self._decisions[(file, loop.lineno), line] += 1
        if self._decisions[(file, loop.lineno), line] >= self.max_paths:
            self._add(file, loop)
        return True

    def _add(self, file: str, loop: ast.AST | None = None) -> None:
        places = {(file, loop.lineno)} if isinstance(loop, (ast.stmt, ast.expr)) else set()
        self._found |= file not in self.plan.files or not places <= self.plan.on_values
        self.plan.files.add(file)
        self.plan.on_values |= places


def _model_frames() -> list[FrameType]:
    return [frame for frame in model_stack(sys._getframe()) if is_model_file(frame.f_code.co_filename)]


def _lists_on(node: ast.AST, line: int) -> bool:
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", getattr(node.func, "attr", "")) in _LISTING and line in _lines(node)
    return any(node.lineno <= line < _lines(head).stop for head in _iterables(node))  # type: ignore[attr-defined]


def _iterables(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, (ast.ListComp, ast.GeneratorExp)):
        return [each.iter for each in node.generators]
    return [node.iter] if isinstance(node, ast.For) else []


def _may_end_early(loop: ast.For | ast.While) -> bool:
    return isinstance(loop, ast.While) or any(isinstance(node, (ast.Break, ast.Return)) for node in in_scope(loop.body))


def _lines(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
