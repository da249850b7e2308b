"""Proves things of the number of a pass, for every pass at every declared size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sympy
import torch

from .. import torch_compat
from ..sizes.formula import any_of, constant
from ..sizes.space import SizeSpace
from ..tracing.guards import GuardLog, NotAFormula

Integer = Any
"""Python's, or a symbolic one."""
INTEGERS = (int, torch.SymInt)


class Turns:
    def __init__(self, log: GuardLog, space: SizeSpace) -> None:
        self._log, self._space = log, space
        self._sizes: dict[sympy.Symbol, torch.SymInt] = {}
        self._running: list[tuple[sympy.Symbol, Any]] = []

    def name_sizes(self, inputs: Sequence[torch.Tensor]) -> None:
        sizes: list[Any] = [size for tensor in inputs for size in tensor.shape if isinstance(size, torch.SymInt)]
        self._sizes = {torch_compat.unsimplified_expression_of(size): size for size in sizes}

    @contextmanager
    def running(self, turn: torch.SymInt, count: Integer | None) -> Iterator[None]:
        """Inside, `turn` is any of 0 to `count - 1`."""
        self._running.append((expression(turn), None if count is None else expression(count)))
        try:
            yield
        finally:
            self._running.pop()

    def varies(self, value: Any) -> bool:
        """Whether it depends on the turn of a loop that is running."""
        symbols = expression(value).free_symbols if isinstance(value, INTEGERS) else ()
        return any(turn in symbols for turn, _ in self._running)

    def never_negative(self, value: Any) -> bool:
        """What is linear in a turn is least in the first pass or in the last."""
        least, no_passes = expression(value), []
        for turn, count in reversed(self._running):
            slope = slope_of(least, turn)
            if slope is None or (slope < 0 and count is None):
                return False
            least = least.subs(turn, count - 1 if slope < 0 else 0)
            if count is not None and self.follows_sizes(count):
                no_passes.append(count <= 0)
        if not self.follows_sizes(least):
            return bool(least.is_nonnegative)
        try:
            holds = any_of(map(self._log.formula, [least >= 0, *no_passes]))
        except NotAFormula:
            return False
        return self._space.always(holds) and self._space.exhaustive

    def equal(self, a: Any, b: Any) -> bool:
        gap = sympy.expand(expression(a) - expression(b))
        return bool(gap == 0) or (self.never_negative(gap) and self.never_negative(-gap))

    def alike(self, a: torch.Tensor, b: torch.Tensor) -> bool:
        return a.dtype == b.dtype and a.dim() == b.dim() and all(map(self.equal, a.shape, b.shape))

    def answer(self, condition: Any) -> bool | None:
        """A comparison's value, if that is the same in every pass."""
        if isinstance(condition, (sympy.Eq, sympy.Ne)):
            gap = condition.lhs - condition.rhs
            if self.never_negative(gap - 1) or self.never_negative(-gap - 1):
                return isinstance(condition, sympy.Ne)
        margins = ((side, margin_of(condition, side)) for side in (True, False))
        return next((side for side, margin in margins if margin is not None and self.never_negative(margin)), None)

    def at_least_zero(self, value: Integer) -> Integer:
        return value if self.never_negative(value) else torch.sym_max(value, 0)

    def follows_sizes(self, value: Any) -> bool:
        return bool(expression(value).free_symbols <= self._sizes.keys())

    def has_few_values(self, count: Integer, limit: int) -> bool:
        if not self.follows_sizes(count):
            return False
        return not self._space.has_more_values([self._log.formula(count)], constant(True), limit)

    def traced(self, formula: Any) -> Integer:
        """An expression that follows the sizes, computed in the graph."""
        return int(formula) if formula.is_Integer else torch_compat.evaluate_expression(self._sizes, formula)


def expression(value: Any) -> Any:
    return sympy.sympify(torch_compat.expression_of(value))


def is_steady(value: Any, turn: Any) -> bool:
    """Whether it was known before the pass began, and so is the same in every pass."""
    return all(torch_compat.arose_before(symbol, expression(turn)) for symbol in expression(value).free_symbols)


def slope_of(value: Any, turn: sympy.Symbol) -> int | None:
    """By how much it grows from one pass to the next, if that is a constant."""
    slope = sympy.expand(value.subs(turn, turn + 1) - value)
    return int(slope) if slope.is_Integer else None


def margin_of(condition: Any, side: bool) -> Any:
    """An integer that is at least 0 just where an inequality has this value, or None for another condition."""
    if isinstance(condition, (sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge)) and (condition.gts - condition.lts).is_integer:
        margin = condition.gts - condition.lts - int(isinstance(condition, (sympy.Lt, sympy.Gt)))
        return margin if side else -margin - 1
    return None
