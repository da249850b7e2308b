"""The symbolic elements of small tensors: the arithmetic that a graph does on its own shapes."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..arrays import Array
from ..ir import SMALL, Decline, DType, Facts, Node, Value
from ..kernels import MOVING
from ..prover import Prover
from ..sizes import Size, product
from .formulas import FloatFormula, literal, truncated
from .layout import ints_in, reduced_axes, shape_taken, sizes_in

_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Abs": np.abs,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Min": np.minimum,
    "Max": np.maximum,
    "Sign": np.sign,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
"""Only those that IEEE 754 rounds one way, so that every runtime agrees with NumPy."""


def _absolute(region: Prover, a: Size) -> Size:
    return region.maximum(a, -a)


def _sign(region: Prover, a: Size) -> Size:
    return region.is_less(0, a) - region.is_less(a, 0)


def _divide_towards_zero(region: Prover, a: Size, b: Size) -> Size:
    if region.at_most(0, a) and region.at_most(0, b):
        return a // b
    if region.at_most(a, 0) and region.at_most(0, b):
        return -(-a // b)
    magnitude = _absolute(region, a) // _absolute(region, b)
    return region.select(region.is_less(a * b, 0), -magnitude, magnitude)


def _power(_: Prover, base: Size, exponent: Size) -> Size:
    if not isinstance(exponent, int) or not 0 <= exponent <= 8:
        raise Decline("the exponent is not a small constant")
    return product([base] * exponent)


_ON_INTEGERS: dict[str, Callable[..., Size]] = {
    "Abs": _absolute,
    "Add": lambda _, a, b: a + b,
    "And": Prover.minimum,
    "Div": _divide_towards_zero,
    "Equal": Prover.is_equal,
    "Greater": lambda region, a, b: region.is_less(b, a),
    "GreaterOrEqual": lambda region, a, b: 1 - region.is_less(a, b),
    "Less": Prover.is_less,
    "LessOrEqual": lambda region, a, b: 1 - region.is_less(b, a),
    "Max": lambda region, *sizes: reduce(region.maximum, sizes),
    "Min": lambda region, *sizes: reduce(region.minimum, sizes),
    "Mod": lambda _, a, b: a % b,
    "Mul": lambda _, a, b: a * b,
    "Neg": lambda _, a: -a,
    "Not": lambda _, a: 1 - a,
    "Or": Prover.maximum,
    "Pow": _power,
    "Relu": lambda region, a: region.maximum(a, 0),
    "Sign": _sign,
    "Sub": lambda _, a, b: a - b,
    "Where": Prover.select,
    "Xor": lambda region, a, b: 1 - region.is_equal(a, b),
}
_REDUCING = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMin": "Min", "ReduceMax": "Max"}


def contents_of(node: Node, facts: Facts) -> tuple[Any, ...] | None:
    if node.op in ("Shape", "Size"):
        return shape_taken(node) if node.op == "Shape" else (product(node.inputs[0].shape),)
    if facts.dtype is None or not node.inputs or not any(value.facts.contents is not None for value in node.inputs):
        return None
    elements = _computed(node, facts.dtype, node.body.region)
    if elements is None or any(element is None for element in np.asarray(elements, object).flat):
        return None
    return tuple(np.asarray(elements, object).flat)


def _computed(node: Node, dtype: DType, region: Prover) -> Any:
    inputs = node.inputs
    if node.op == "ConstantOfShape":
        return np.full(ints_in(inputs[0]), int(node.outputs[0].fill), object) if dtype.kind in "iub" else None
    if node.op in MOVING:
        data = inputs if node.op == "Concat" else inputs[:1]
        rest = [np.reshape(np.array(ints_in(v), int), _static(v)) if v.name else None for v in inputs[len(data) :]]
        return MOVING[node.op](node.attrs, *map(_elements, data), *rest)
    if node.op in ("Cast", "CastLike"):
        return _map(lambda element: _cast(element, dtype, region), inputs[0])
    if inputs[0].dtype.kind == "f":
        return _on_floats(node, dtype)
    if node.op == "Mod" and node.attrs.get("fmod"):
        return _map(lambda a, b: a - _divide_towards_zero(region, a, b) * b, *inputs)
    if node.op in _ON_INTEGERS and dtype.kind != "f":
        return _map(lambda *sizes: _ON_INTEGERS[node.op](region, *sizes), *inputs)
    if node.op == "Clip":
        limits = [(f, sizes_in(inputs[i])[0]) for i, f in ((1, region.maximum), (2, region.minimum)) if node.input(i)]
        return _map(lambda size: reduce(lambda held, limit: limit[0](held, limit[1]), limits, size), inputs[0])
    if node.op in _REDUCING and len(reduced_axes(node)) == inputs[0].rank and sizes_in(inputs[0]):
        return reduce(lambda a, b: _ON_INTEGERS[_REDUCING[node.op]](region, a, b), sizes_in(inputs[0]))
    if node.op == "Range":
        return np.array(range(*(ints_in(value)[0] for value in inputs)), object)
    return None


def _on_floats(node: Node, dtype: DType) -> Any:
    if node.op in ("ReduceMin", "ReduceMax") and len(reduced_axes(node)) == node.inputs[0].rank:
        function = _ON_FLOATS[_REDUCING[node.op]]
        return FloatFormula(node.op, lambda *parts: reduce(function, parts), tuple(_elements(node.inputs[0]).flat))
    if node.op not in _ON_FLOATS or len(node.inputs) > 2 or (node.op in ("Min", "Max") and len(node.inputs) < 2):
        return None
    finish = truncated if dtype.kind == "b" else lambda formula: formula
    return _map(lambda *parts: finish(FloatFormula(node.op, _ON_FLOATS[node.op], parts)), *node.inputs)


def _cast(element: Size | FloatFormula, dtype: DType, region: Prover) -> Size | FloatFormula | None:
    if dtype.kind == "f" or (isinstance(element, FloatFormula) and dtype.kind == "b"):
        element = FloatFormula(str(dtype), lambda number: np.asarray(number).astype(dtype), (element,))
    if dtype.kind not in "iub":
        return element if dtype.kind == "f" else None
    if isinstance(element, FloatFormula):
        return truncated(element)
    return 1 - region.is_equal(element, 0) if dtype.kind == "b" else element


def _map(function: Callable[..., Any], *values: Value) -> Array:
    arrays = np.broadcast_arrays(*map(_elements, values))
    return np.array([function(*row) for row in zip(*(array.flat for array in arrays), strict=True)], object)


def _static(value: Value) -> list[int]:
    return [size for size in value.shape if isinstance(size, int)]


def _elements(value: Value) -> Array:
    contents = value.facts.contents
    if contents is None and value.is_constant and value.dtype.kind == "f" and np.prod(_static(value)) <= SMALL:
        contents = tuple(map(literal, np.asarray(value.const).flat))
    if contents is None:
        raise Decline("the contents are not known")
    return np.array(contents, object).reshape(_static(value))
