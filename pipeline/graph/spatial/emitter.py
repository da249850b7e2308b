"""Writes ONNX nodes as arithmetic, into whichever graph the caller is building."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto


def _operator(name: str, swapped: bool = False) -> Callable[[Term, Any], Term]:
    return lambda self, other: getattr(self.emitter, name)(*((other, self) if swapped else (self, other)))


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor of the graph. Python's ints are int64 beside it, and its floats are float32."""

    emitter: Emitter
    value: Any

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    # ONNX rounds towards zero: `//` is for operands that are not negative.
    __floordiv__, __rfloordiv__ = _operator("Div"), _operator("Div", True)
    __mod__ = _operator("Mod")
    __lt__, __gt__ = _operator("Less"), _operator("Greater")
    __ge__, __and__ = _operator("GreaterOrEqual"), _operator("And")


Length: TypeAlias = int | Term
"""A size: known, or a 0-d int64 tensor."""


def product(lengths: Iterable[Length]) -> Length:
    total: Length = 1
    for length in lengths:
        total = length if total == 1 else total * length
    return total


class Emitter:
    """`g.Gather(x, indices, axis=-1)` adds a node. Inputs may be terms, numbers, arrays and lists of lengths."""

    def __init__(self, emit: Callable[[str, list[Any], dict[str, Any]], Any]) -> None:
        """`emit(operator, inputs, attributes)` returns the first output; its inputs are values, arrays or None."""
        self._emit = emit

    def __getattr__(self, operator: str) -> Callable[..., Term]:
        return lambda *inputs, **attrs: self.term(self._emit(operator, [self._input(x) for x in inputs], attrs))

    def term(self, value: Any) -> Term:
        return Term(self, value)

    def _input(self, item: Any) -> Any:
        if isinstance(item, list) and any(isinstance(entry, Term) for entry in item):
            parts = [self.Unsqueeze(entry, [0]) if isinstance(entry, Term) else [entry] for entry in item]
            item = self.Concat(*parts, axis=0)
        if isinstance(item, Term):
            return item.value
        if item is None or isinstance(item, np.ndarray | np.generic):
            return item if item is None else np.asarray(item)
        array = np.asarray(item)
        return array.astype(np.float32 if array.dtype.kind == "f" else np.int64)

    def length(self, x: Term, axis: int) -> Term:
        return self.Gather(self.Shape(x), axis, axis=0)

    def steps(self, count: Length) -> Term:
        """0, 1, ... count - 1."""
        return self.Range(0, count, 1)

    def real(self, number: Length) -> Term:
        return self.Cast(number, to=TensorProto.FLOAT)

    def whole(self, number: Term) -> Term:
        return self.Cast(number, to=TensorProto.INT64)

    def minimum(self, first: Length, second: Length) -> Length:
        return min(first, second) if isinstance(first, int) and isinstance(second, int) else self.Min(first, second)

    def maximum(self, first: Length, second: Length) -> Length:
        return max(first, second) if isinstance(first, int) and isinstance(second, int) else self.Max(first, second)

    def clamp(self, indices: Term, length: Length) -> Term:
        """The nearest indices that an axis of this length has."""
        return self.Min(self.Max(indices, 0), length - 1)

    def column(self, row: Term) -> Term:
        return self.Unsqueeze(row, [-1])

    def along(self, table: Term, axis: int) -> Term:
        """The table, shaped so that its last axis broadcasts along this (negative) one."""
        return table if axis == -1 else self.Unsqueeze(table, list(range(axis + 1, 0)))

    def reshape(self, x: Term, sizes: Sequence[Length]) -> Term:
        return self.Reshape(x, list(sizes), allowzero=1)
