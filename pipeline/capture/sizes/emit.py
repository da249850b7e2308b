"""Writes an integer formula as ONNX operators on the shapes of the graph's inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from ...config.profile import Profile
from ...graph.arrays import Array
from .formula import Formula, apply, constant
from .space import SizeSpace

Value = TypeVar("Value")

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


class Emitter(Generic[Value]):
    def __init__(
        self, space: SizeSpace, inputs: list[Value], node: Callable[..., Value], tensor: Callable[[Array], Value]
    ) -> None:
        self._space, self._inputs, self._node, self._tensor = space, inputs, node, tensor
        self._axes = input_axes(space.profile)
        self._made: dict[Formula, Value] = {}

    def __call__(self, formula: Formula) -> Value:
        if formula not in self._made:
            self._made[formula] = self._emit(formula)
        return self._made[formula]

    def _emit(self, formula: Formula) -> Value:
        op, args = formula.op, formula.args
        if op == "constant":
            return self._tensor(np.array(args[0], bool if isinstance(args[0], bool) else np.int64))
        if op == "size":
            index, axis = self._axes[args[0]]
            return self._node("Gather", self._node("Shape", self._inputs[index]), self(constant(axis)))
        if op in _NEGATED:
            return self._node("Not", self(Formula(_NEGATED[op], args)))
        if op in ("//", "%"):
            return self._divide(op, *args)
        values = [self(arg) for arg in args]
        if op in ("not", "abs", "where"):
            return self._node(op.capitalize(), *values)
        return functools.reduce(lambda left, right: self._node(_OPERATORS[op], left, right), values)

    def _divide(self, op: str, numerator: Formula, denominator: Formula) -> Value:
        if op == "%":
            return self(apply("-", numerator, apply("*", apply("//", numerator, denominator), denominator)))
        left, right = self(numerator), self(denominator)
        # Div rounds towards zero, Python downwards.
        if not self._space.always(apply("and", apply(">=", numerator, 0), apply(">", denominator, 0))):
            left = self._node("Sub", left, self._node("Mod", left, right))
        return self._node("Div", left, right)
