"""The operators that mark a loop in a flat graph, from the trace until the ONNX graph is cut at them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from typing import Any

import onnx_ir as ir
import onnxscript.evaluator
import torch
from torch import Tensor

from ..lowerings.custom_operators import custom_operator, of_given_shape, translations
from ..lowerings.onnx_script import Size, Value, new_value, op
from .turns import Integer

DOMAIN = "pth2trt.loops"
_NUMBERS = itertools.count()


def _marker(kind: str, *inputs: Value, **attributes: Any) -> Value:
    node = ir.node(kind, inputs, attributes, domain=DOMAIN, outputs=[new_value()])
    onnxscript.evaluator.default().nodes.append(node)  # type: ignore[attr-defined]
    return node.outputs[0]


@custom_operator("(Tensor count, int number) -> Tensor", lambda count, _: count.new_empty(()))
def loop_turn(count: Value, number: int) -> Value:
    return _marker("Turn", count, number=number)


@custom_operator("(Tensor turn, Tensor first, int number) -> Tensor", lambda _, first, __: first.new_empty(first.shape))
def loop_carried(turn: Value, first: Value, number: int) -> Value:
    return _marker("Carried", turn, first, number=number)


@custom_operator("(Tensor turn, Tensor? goes_on, Tensor[] feedback) -> Tensor", lambda turn, *_: turn.new_empty(()))
def loop_end(turn: Value, goes_on: Value, feedback: list[Value]) -> Value:
    return _marker("End", turn, goes_on, *feedback)


@custom_operator("(Tensor end, Tensor carried) -> Tensor", lambda _, carried: carried.new_empty(carried.shape))
def loop_last(end: Value, carried: Value) -> Value:
    return _marker("Last", end, carried)


@custom_operator("(Tensor row, SymInt[] shape, Tensor end) -> Tensor", of_given_shape)
def loop_rows(row: Value, shape: list[Size], end: Value) -> Value:
    """After no pass at all, ONNX Runtime gives each dynamic size of a row as 0."""
    rows = _marker("Rows", end, row)
    rows.type = row.type
    if all(isinstance(size, int) for size in shape[1:]):
        return rows
    sizes = [op.Constant(value_ints=[size]) if isinstance(size, int) else op.Unsqueeze(size, [0]) for size in shape[1:]]
    return op.Reshape(rows, op.Concat(op.Shape(rows, end=1), *sizes, axis=0), allowzero=1)


TRANSLATIONS = translations(loop_turn, loop_carried, loop_end, loop_last, loop_rows)


class Markers:
    """Those of one loop: first `carried` and `feed`, then `end`, then `last` and `rows`."""

    def __init__(self, count: Integer) -> None:
        self._count = count
        self.turn: Tensor = loop_turn(torch.scalar_tensor(count, dtype=torch.int64), next(_NUMBERS))
        self._carried: dict[Hashable, Tensor] = {}
        self._feedback: list[Tensor] = []
        self._end: Tensor | None = None

    def carried(self, key: Hashable, first: Callable[[], Tensor]) -> Tensor:
        """The value that a pass starts with."""
        if key not in self._carried:
            self._carried[key] = loop_carried(self.turn, first(), next(_NUMBERS))
        return self._carried[key]

    def feed(self, key: Hashable, following: Tensor) -> None:
        self._feedback += [self._carried[key], following]

    def end(self, goes_on: Tensor | None) -> None:
        self._end = loop_end(self.turn, goes_on, self._feedback)

    def last(self, key: Hashable) -> Tensor:
        return loop_last(self._end, self._carried[key])  # type: ignore[no-any-return]

    def rows(self, row: Tensor) -> Tensor:
        """One for each pass that is allowed. After an early exit, the caller cuts them to those that were made."""
        return loop_rows(row, [self._count, *row.shape], self._end)  # type: ignore[no-any-return]
