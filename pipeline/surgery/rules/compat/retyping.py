"""Runs an operator in other types, between casts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ....graph.ir import DType
from ...rule import Body, Builder, Node, Value

Choice = Callable[[Value], "DType | None"]
"""The type that a tensor should have, or None to leave it."""


def run_retyped(node: Node, op: Builder, choose: Choice) -> list[Value | None] | None:
    """The node's results, in their own types, from a copy of it that sees only the chosen ones."""
    if node.op == "If":
        first, second = node.attrs["then_branch"], node.attrs["else_branch"]
        results = op.branch(
            node.inputs[0],
            lambda op: _retyped(op, op.inline(first), choose),
            lambda op: _retyped(op, op.inline(second), choose),
        )
    elif node.op == "Loop":
        results = _loop(node, op, choose)
    elif node.bodies:
        return None
    else:
        attributes = dict(node.attrs)
        if node.op == "ConstantOfShape":
            attributes["value"] = np.asarray(attributes["value"]).astype(choose(node.outputs[0]))
        elif "dtype" in attributes:
            attributes["dtype"] = choose(node.outputs[0]) or attributes["dtype"]
        results = op.multi(node.op, len(node.outputs), *_retyped(op, node.inputs, choose), **attributes)
    return [op.cast(new, old.dtype) if old.users else None for new, old in zip(results, node.outputs, strict=True)]


def _retyped(op: Builder, values: Sequence[Value], choose: Choice) -> list[Value]:
    return [op.cast(value, dtype) if value.name and (dtype := choose(value)) is not None else value for value in values]


def _loop(node: Node, op: Builder, choose: Choice) -> list[Value]:
    body: Body = node.attrs["body"]
    carried = node.inputs[2:]

    def step(op: Builder, iteration: Value, *state: Value) -> tuple[Value | None, list[Value], list[Value]]:
        own_types = [op.cast(value, start.dtype) for value, start in zip(state, carried, strict=True)]
        goes_on, *results = op.inline(body, iteration, op.constant(True), *own_types)
        results = _retyped(op, results, choose)
        return goes_on if node.input(1) else None, results[: len(carried)], results[len(carried) :]

    return op.loop(node.input(0), node.input(1), _retyped(op, carried, choose), step)
