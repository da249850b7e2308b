"""The paths through one pass. The graph takes them all, and then chooses among their results."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .indexing import RowWrite
from .markers import Markers
from .rewriting import GOES_ON
from .slots import Slot
from .writes import Writes


@dataclass(frozen=True)
class Choice:
    side: bool
    condition: Tensor
    expression: Any
    """The same in SymPy, where Python compared numbers."""


@dataclass(eq=False)
class Path:
    markers: Markers
    turn: torch.SymInt
    """Each path has a symbol of its own, so that what PyTorch assumes on one says nothing of another."""
    sides: Sequence[bool]
    writes: Writes
    is_rehearsal: bool
    raises: bool = False
    choices: list[Choice] = field(default_factory=list)
    outcome: int = GOES_ON
    given: dict[Any, Any] = field(default_factory=dict)
    """What each part of the state started the pass with."""
    values: dict[Slot, Any] = field(default_factory=dict)
    """What each slot that changes held at the end."""
    memory: list[Tensor] = field(default_factory=list)
    row_writes: list[RowWrite] = field(default_factory=list)

    @property
    def goes_on(self) -> bool:
        return self.outcome == GOES_ON

    def choose(self, condition: Tensor, expression: Any) -> bool:
        side = len(self.choices) < len(self.sides) and self.sides[len(self.choices)]
        self.choices.append(Choice(side, condition, expression))
        return side


def chosen(paths: Sequence[Path], values: Sequence[Tensor], depth: int = 0) -> Tensor:
    """Of one value for each path, that of the path which is taken."""
    if all(value is values[0] for value in values):
        return values[0]
    sides = [[place for place, path in enumerate(paths) if path.choices[depth].side == side] for side in (True, False)]
    results = [chosen([paths[p] for p in side], [values[p] for p in side], depth + 1) for side in sides if side]
    return functools.reduce(functools.partial(_either, paths[0].choices[depth].condition), results)


def _either(condition: Tensor, then: Tensor, other: Tensor) -> Tensor:
    if then.dtype == torch.bool:  # ONNX Runtime has no Where for booleans.
        return (condition & then) | (~condition & other)
    return torch.where(condition, then, other)


def number(value: Any) -> Tensor:
    """As a tensor, in the type in which a loop carries such a number."""
    if isinstance(value, (bool, torch.SymBool)):
        return torch.scalar_tensor(value, dtype=torch.bool)
    return torch.scalar_tensor(value, dtype=torch.int64 if isinstance(value, (int, torch.SymInt)) else torch.float32)
