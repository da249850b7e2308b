"""Writes an integer formula as ONNX operators on the shapes of the graph's inputs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...config.profile import Profile
from ...graph.arrays import Array
from ...graph.spatial.emitter import Emitter, Term
from .formula import Formula, apply
from .space import SizeSpace

_OPERATORS = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "min": "Min",
    "max": "Max",
    "and": "And",
    "or": "Or",
    "==": "Equal",
    "<": "Less",
    ">": "Greater",
    "lookup": "Gather",
    "not": "Not",
    "abs": "Abs",
    "where": "Where",
}
_NEGATED = {"!=": "==", "<=": ">", ">=": "<"}


def input_axes(profile: Profile) -> dict[str, tuple[int, int]]:
    """For each size that the config writes, an input and an axis that has it."""
    return {
        size: (index, axis)
        for index, spec in reversed(list(enumerate(profile.inputs)))
        for axis, size in enumerate(spec.shape)
        if isinstance(size, str)
    }


class FormulaWriter:
    def __init__(self, g: Emitter, space: SizeSpace, inputs: Sequence[Any]) -> None:
        self._g, self._space, self._inputs = g, space, [g.term(value) for value in inputs]
        self._axes = input_axes(space.profile)
        self._made: dict[Formula, Term | Array] = {}

    def __call__(self, formula: Formula) -> Term | Array:
        if formula not in self._made:
            self._made[formula] = self._emit(formula)
        return self._made[formula]

    def _emit(self, formula: Formula) -> Term | Array:
        op, args = formula.op, formula.args
        if op == "constant":
            return np.array(args[0], bool if isinstance(args[0], bool) else np.int64)
        if op == "size":
            index, axis = self._axes[args[0]]
            return self._g.length(self._inputs[index], axis)
        if op in _NEGATED:
            return self._g.Not(self(Formula(_NEGATED[op], args)))
        if op in ("//", "%"):
            return self._divide(op, *args)
        values, node = [self(arg) for arg in args], getattr(self._g, _OPERATORS[op])
        result: Term | Array = node(*values) if op in ("not", "abs", "where") else functools.reduce(node, values)
        return result

    def _divide(self, op: str, numerator: Formula, denominator: Formula) -> Term | Array:
        if op == "%":
            return self(apply("-", numerator, apply("*", apply("//", numerator, denominator), denominator)))
        left, right = self(numerator), self(denominator)
        # Div rounds towards zero, Python downwards.
        if not self._space.always(apply("and", apply(">=", numerator, 0), apply(">", denominator, 0))):
            left = self._g.Sub(left, self._g.Mod(left, right))
        return self._g.Div(left, right)
