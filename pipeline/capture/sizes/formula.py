"""A value computed from the profile's dimensions, evaluated as Python would but at many sizes at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...config.profile import evaluate, names_in


def _integer(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: np.nan_to_num(function(value), posinf=0, neginf=0).astype(np.int64)


def _power(base: Any, exponent: Any) -> Any:
    return np.power(base, exponent) if np.all(np.asarray(exponent) >= 0) else np.float_power(base, exponent)


_FOLDED = {
    "+": np.add,
    "*": np.multiply,
    "and": np.logical_and,
    "or": np.logical_or,
    "min": np.minimum,
    "max": np.maximum,
}
_INFIX: dict[str, Callable[..., Any]] = {
    "-": np.subtract,
    "/": np.true_divide,
    "//": np.floor_divide,
    "%": np.mod,
    "**": _power,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "not": np.logical_not,
    "where": np.where,
    "abs": np.abs,
    "float": lambda value: np.asarray(value, np.float64),
    "int": _integer(np.trunc),
    "floor": _integer(np.floor),
    "ceil": _integer(np.ceil),
    "round": _integer(np.rint),
    "lookup": lambda table, index: np.take(table, index, mode="clip"),
    **{name: getattr(np, name) for name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh")},
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
}
OPERATORS = frozenset({*_FOLDED, *_INFIX, *_FUNCTIONS})
FACTOR_OF_LOG2 = {"log": math.log(2), "log10": math.log10(2)}
"""PyTorch traces only `log2`, so these are traced as its multiples."""


@dataclass(frozen=True)
class Formula:
    """`size` holds a size as the config writes it, `constant` a number or a tuple, and the rest other formulas."""

    op: str
    args: tuple[Any, ...]

    @functools.cached_property
    def names(self) -> frozenset[str]:
        if self.op == "size":
            return frozenset(names_in(self.args[0]))
        return frozenset() if self.op == "constant" else frozenset().union(*(arg.names for arg in self.args))

    def at(self, sizes: Mapping[str, Any]) -> Any:
        """The value at these sizes, which may be arrays that broadcast together."""
        if self.op == "constant":
            return self.args[0]
        if self.op == "size":
            return evaluate(self.args[0], sizes)
        values = [arg.at(sizes) for arg in self.args]
        # Division by zero can only happen at sizes that an earlier condition has already ruled out.
        with np.errstate(all="ignore"):
            if self.op in _FOLDED:
                return functools.reduce(_FOLDED[self.op], values)
            return (_INFIX.get(self.op) or _FUNCTIONS[self.op])(*values)

    def __str__(self) -> str:
        if self.op in ("constant", "size"):
            return str(self.args[0])
        if not self._is_infix:
            return f"{self.op}({', '.join(map(str, self.args))})"
        bare = self.op in ("==", "!=", "<", "<=", ">", ">=")
        return f" {self.op} ".join(f"({arg})" if arg._is_infix and not bare else str(arg) for arg in self.args)

    @property
    def _is_infix(self) -> bool:
        compound_size = self.op == "size" and not self.args[0].isidentifier()
        return compound_size or self.op in _INFIX or self.op in ("+", "*", "and", "or")


def constant(value: Any) -> Formula:
    return Formula("constant", (value,))


def size(expression: int | str) -> Formula:
    return constant(expression) if isinstance(expression, int) else Formula("size", (expression,))


def apply(op: str, *args: Any) -> Formula:
    formulas = tuple(arg if isinstance(arg, Formula) else constant(arg) for arg in args)
    return (_as_logarithm(formulas) if op == "*" else None) or Formula(op, formulas)


def _as_logarithm(factors: tuple[Formula, ...]) -> Formula | None:
    """The product rounds otherwise than the function that it was traced for, which shows in `int(log10(1000))`."""
    log2 = next((factor for factor in factors if factor.op == "log2"), None)
    if log2 is None or len(factors) != 2:
        return None
    return next(
        (Formula(name, log2.args) for name, value in FACTOR_OF_LOG2.items() if constant(value) in factors), None
    )


def all_of(conditions: Iterable[Formula]) -> Formula:
    return _joined("and", conditions, constant(True))


def any_of(conditions: Iterable[Formula]) -> Formula:
    return _joined("or", conditions, constant(False))


def _joined(op: str, conditions: Iterable[Formula], neutral: Formula) -> Formula:
    distinct = tuple(dict.fromkeys(condition for condition in conditions if condition != neutral))
    return Formula(op, distinct) if len(distinct) > 1 else next(iter(distinct), neutral)


def negation(condition: Formula) -> Formula:
    if condition.op == "constant":
        return constant(not condition.args[0])
    opposite = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}.get(condition.op)
    return Formula(opposite, condition.args) if opposite else apply("not", condition)
