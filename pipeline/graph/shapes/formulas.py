"""Floating-point arithmetic on sizes, as in `int(height * 0.7)`, followed with the graph's own rounding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..sizes import UNBOUNDED, Expr, Size, call, grid_of, symbols_in

_LONGEST_TEXT = 2000


@dataclass(frozen=True)
class FloatFormula:
    """A function of sizes and other formulas. Its name tells it from every other function."""

    name: str
    function: Callable[..., Any] = field(compare=False)
    arguments: tuple[Size | FloatFormula, ...] = ()

    def __post_init__(self) -> None:
        if len(repr(self)) > _LONGEST_TEXT:
            raise ValueError("too long to follow")

    def __repr__(self) -> str:
        return f"{self.name}{list(self.arguments) or ''}"

    def sizes(self) -> list[Size]:
        return [size for a in self.arguments for size in (a.sizes() if isinstance(a, FloatFormula) else [a])]

    def evaluate(self, values: dict[Size, Any]) -> Any:
        return self.function(
            *(a.evaluate(values) if isinstance(a, FloatFormula) else values[a] for a in self.arguments)
        )


def literal(number: Any) -> FloatFormula:
    return FloatFormula(f"{number.dtype}({float(number)!r})", lambda: number)


def truncated(formula: FloatFormula) -> Size | None:
    """The formula cast to an integer, where its sizes are few enough to tabulate."""
    sizes = tuple(dict.fromkeys(formula.sizes()))
    if any(isinstance(size, Expr) for size in sizes) and grid_of(symbols_in(sizes)) is None:
        return None

    def function(*values: Any) -> Any:
        return np.asarray(formula.evaluate(dict(zip(sizes, values, strict=True)))).astype(np.int64)

    return call(f"int({formula})", function, sizes, UNBOUNDED)
