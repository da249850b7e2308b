"""Finds the arithmetic that keeps a value off a pole, as in `log(1 - p.clamp(max=1 - 1e-4))`.

16 bits round that bound to 1, and lose an epsilon that is added to 1. The probes seldom come near enough to show it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from ...graph.floats import FP32, in_fp32
from ...graph.ir import DType, Node, Value
from ...graph.operators import COMPARISONS, HEAVY, MOVES, READERS, SUMS

_POLES = {"Log": 0, "Sqrt": 0, "Reciprocal": 0, "Pow": 0, "Div": 1, "Tan": 0}
_POLES |= {"Acos": 0, "Asin": 0, "Acosh": 0, "Atanh": 0}
"""The input of each that must keep off some point, or to one side of it."""
_SATURATING = {"Sigmoid", "Tanh", "Softmax", "Erf", "Softplus", "HardSigmoid", "Softsign", "Sin", "Cos"}
"""These give 0 or 1 exactly in 16 bits, long before they do in fp32."""
_BOUNDS = COMPARISONS | {"Clip", "Min", "Max", "Where"}
_POINTWISE = MOVES | _BOUNDS | _POLES.keys() | {"Add", "Sub", "Mul", "Neg", "Abs", "Relu", "Sign", "Exp", "Cast"}
_POINTWISE |= {"Not", "And", "Or", "ConstantOfShape", "ReduceMax", "ReduceMin"}
_NEAR_ONE = 2.0**-5
_LOST = 0.01
"""The share of its distance from 1 that a constant may lose."""


def near_poles(nodes: list[Node], half: DType) -> set[Node]:
    """From each constant or saturating function to the poles after it, and from a constant beside 1 to the outputs."""
    poles = {node: value for node in nodes if (value := _pole_of(node))}
    guarding = _before(poles.values(), lambda node: _is_pointwise(node) or node.op in _SATURATING)
    guards = [node for node in guarding if _has_constant(node) or node.op in _SATURATING]
    found = _after(guards, guarding | poles.keys())
    # The caller may take the logarithm, or a norm may stand between.
    if fragile := [node for node in nodes if _loses_distance_from_one(node, half)]:
        ends = [*poles.values(), *(value for node in nodes for value in node.outputs if value.is_output)]
        reaching = _before(ends, lambda node: _is_pointwise(node) or node.op in SUMS) | poles.keys()
        found |= _after(fragile, reaching)
    return found


def _pole_of(node: Node) -> Value | None:
    if node.op not in _POLES or not in_fp32(node.outputs):
        return None
    power = node.inputs[1].fill if node.op == "Pow" else None
    operand = node.inputs[_POLES[node.op]]
    return None if operand.is_constant or (power is not None and power >= 0 and power % 1 == 0) else operand


def _is_pointwise(node: Node) -> bool:
    """A layer's bias belongs to the layer, and so does a residual Add."""
    return node.op in _POINTWISE and not (node.op == "Add" and any(_is_layer(value, 2) for value in node.inputs))


def _is_layer(value: Value, depth: int) -> bool:
    add = value.made_by("Add")
    biased = add is not None and depth > 1 and any(_is_layer(term, depth - 1) for term in add.inputs)
    return biased or value.made_by(*HEAVY) is not None


def _has_constant(node: Node) -> bool:
    return node.op == "ConstantOfShape" or any(value.is_constant for value in in_fp32(node.inputs))


def _loses_distance_from_one(node: Node, half: DType) -> bool:
    """A factor or a term counts only if it is one number: learnt ones lie beside 1 by chance."""
    if node.op == "ConstantOfShape":
        constants = [node.outputs[0].fill] if in_fp32(node.outputs) else []
    elif node.op in _BOUNDS:
        constants = [value.array for value in in_fp32(node.inputs) if value.is_constant]
    elif node.op in ("Add", "Sub", "Mul", "Div", "Expand"):
        constants = [value.fill for value in in_fp32(node.inputs) if value.is_constant and value.fill is not None]
    else:
        return False
    for constant in constants:
        near = (sizes := np.abs(np.atleast_1d(constant)))[np.abs(sizes - 1) < _NEAR_ONE]
        if np.any(np.abs(near.astype(half).astype(FP32) - near) > _LOST * np.abs(near - 1)):
            return True
    return False


def _before(values: Iterable[Value], passes: Callable[[Node], bool]) -> set[Node]:
    """The nodes that these values come from, as far back as each one passes."""
    found, waiting = set(), list(values)
    while waiting:
        node = waiting.pop().producer
        if node and node not in found and node.op not in READERS and passes(node):
            found.add(node)
            waiting += [] if node.op in _SATURATING else node.inputs
    return found


def _after(starts: Iterable[Node], within: set[Node]) -> set[Node]:
    """These nodes, and those of `within` that their results reach."""
    found, waiting = set(), list(starts)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [user for value in node.outputs for user in value.users if user in within]
    return found
