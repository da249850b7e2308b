"""The ways in which a value changes from pass to pass.

Each is a supposition about what a pass starts with. `widen` holds it against what the passes end with: once that
changes nothing, it is true of every pass, by induction.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor

from .. import torch_compat
from .markers import Markers
from .obstacle import LoopObstacle
from .paths import Path, chosen, number
from .slots import MISSING, ONLY_TENSORS
from .turns import INTEGERS, Integer, Turns, expression, is_steady

_NUMBERS = ((bool, torch.SymBool), INTEGERS, (float, torch.SymFloat))


@dataclass(eq=False)
class Leaf:
    """It stays as it is at first, unless it has a step or is carried."""

    name: str
    first: Any
    turns: Turns
    step: Any = None
    is_carried: bool = False

    def enter(self, path: Path) -> Any:
        if self.step is not None:
            return self.first + self.turns.traced(self.step) * path.turn
        if not self.is_carried:
            return self.first
        path.given[self] = self._carried(path.markers).clone()
        return self._as_it_was(path.given[self])

    def widen(self, paths: Sequence[Path], values: Sequence[Any]) -> bool:
        if (not self.changes_to(values) and self.step is None) or self.is_carried:
            return False
        going_on = [(path, value) for path, value in zip(paths, values, strict=True) if path.goes_on]
        if _kind_of(self.first) is INTEGERS:
            supposed = self.step or 0
            steps = {expression(v - self.first) - supposed * expression(path.turn) for path, v in going_on}
            step = sympy.expand(steps.pop()) if len(steps) == 1 else None
            if self.step is not None and step == self.step:
                return False
            if self.step is None and step is not None and self.turns.follows_sizes(step):
                self.step = step
                return True
        self.step, self.is_carried = None, True
        return True

    def changes_to(self, values: Sequence[Any]) -> bool:
        """Whether any is another value than the first. Raises if a graph cannot carry it."""
        others = [value for value in values if not self._is_first(value)]
        for value in others:
            self._require_alike(value)
        return bool(others)

    def feed(self, paths: Sequence[Path], values: Sequence[Any]) -> None:
        # A counter is no multiple of the turn once a pass has left early.
        self.is_carried |= self.step is not None and not all(path.goes_on for path in paths)
        if self.is_carried:
            carried = self._carried(paths[0].markers)
            following = [carried if value is MISSING else _as_tensor(value) for value in values]
            paths[0].markers.feed(self, chosen(paths, following))

    def last(self, markers: Markers, count: Integer) -> Any:
        if self.is_carried:
            return self._as_it_was(markers.last(self))
        return self.first if self.step is None else self.first + self.turns.traced(self.step) * count

    def _carried(self, markers: Markers) -> Tensor:
        return markers.carried(self, lambda: _as_tensor(self.first))

    def _as_it_was(self, tensor: Tensor) -> Any:
        return tensor if isinstance(self.first, Tensor) else tensor.item()

    def _is_first(self, value: Any) -> bool:
        if value is self.first or value is MISSING:
            return True
        is_plain = isinstance(value, (str, torch.dtype, torch.device)) or _kind_of(value)
        same_kind = _kind_of(value) is _kind_of(self.first) and not isinstance(self.first, Tensor)
        return bool(
            is_plain and same_kind and torch_compat.expression_of(value) == torch_compat.expression_of(self.first)
        )

    def _require_alike(self, value: Any) -> None:
        if isinstance(value, Tensor) and isinstance(self.first, Tensor):
            if not self.turns.alike(self.first, value):
                raise LoopObstacle(
                    f"`{self.name}` changes its shape or type from pass to pass, which TensorRT does not allow",
                    "collect the pieces in a list and join them after the loop, or write them into a tensor of the "
                    "full size",
                )
        elif not (_kind_of(value) and _kind_of(value) is _kind_of(self.first)):
            raise changes_in_python(self.name)


class Carried:
    """A tensor or a number, or tuples, lists and dicts of them."""

    def __init__(self, name: str, first: Any, turns: Turns) -> None:
        self._name = name
        leaves, self._structure = torch_compat.tree_flatten(first)
        self.leaves = [Leaf(name, leaf, turns) for leaf in leaves]

    def enter(self, path: Path) -> Any:
        return torch_compat.tree_unflatten([leaf.enter(path) for leaf in self.leaves], self._structure)

    def widen(self, paths: Sequence[Path], values: Sequence[Any]) -> bool:
        return sum(leaf.widen(paths, column) for leaf, column in self._columns(values)) > 0

    def carry_changes(self, values: Sequence[Any]) -> None:
        """In place of `widen`, for what no pass reads."""
        for leaf, column in self._columns(values):
            leaf.is_carried = leaf.changes_to(column)

    def feed(self, paths: Sequence[Path], values: Sequence[Any]) -> None:
        for leaf, column in self._columns(values):
            leaf.feed(paths, column)

    def last(self, markers: Markers, count: Integer) -> Any:
        return torch_compat.tree_unflatten([leaf.last(markers, count) for leaf in self.leaves], self._structure)

    def kept(self, _: Path, value: Any) -> list[Tensor]:
        """The tensors of a pass that outlive it."""
        return [each for leaf, (each,) in self._columns([value]) if leaf.is_carried and isinstance(each, Tensor)]

    def _columns(self, values: Sequence[Any]) -> list[tuple[Leaf, tuple[Any, ...]]]:
        rows = []
        for value in values:
            leaves, structure = torch_compat.tree_flatten(value)
            if value is not MISSING and structure != self._structure:
                raise changes_in_python(self._name)
            rows.append([MISSING] * len(self.leaves) if value is MISSING else leaves)
        return list(zip(self.leaves, zip(*rows, strict=True), strict=True))


def blank_like(value: Any, turn: torch.SymInt) -> Any:
    """What to start with, for a variable that the passes only assign."""

    def blank(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return (
                torch.zeros(leaf.shape, dtype=leaf.dtype) if all(is_steady(size, turn) for size in leaf.shape) else None
            )
        kind = _kind_of(leaf)
        return kind[0]() if kind and torch_compat.depends_on_values(leaf) else leaf

    leaves, structure = torch_compat.tree_flatten(value)
    return torch_compat.tree_unflatten([blank(leaf) for leaf in leaves], structure)


def changes_in_python(name: str) -> LoopObstacle:
    return LoopObstacle(f"each pass gives `{name}` another Python value, which a graph cannot carry", ONLY_TENSORS)


def _kind_of(value: Any) -> Any:
    return next((kinds for kinds in _NUMBERS if isinstance(value, kinds)), None)


def _as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else number(value)
