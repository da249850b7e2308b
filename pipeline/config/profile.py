"""The inputs of a model and every size that they may take."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

Sizes = dict[str, int]
Corner = Literal["min", "opt", "max"]
CORNERS: tuple[Corner, ...] = ("min", "opt", "max")

_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


@lru_cache(maxsize=1024)
def _parse(expression: str) -> ast.expr:
    try:
        tree = ast.parse(expression.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"{expression!r} is not a size") from None
    for node in ast.walk(tree):
        whole_number = isinstance(node, ast.Constant) and type(node.value) is int
        if not (whole_number or isinstance(node, (ast.BinOp, ast.Name, ast.Load, *_OPERATORS))):
            raise ValueError(f"{expression!r} is not a size: use names, whole numbers and + - * /")
    return tree


def names_in(size: int | str) -> set[str]:
    """The dimensions that a size depends on. Raises ValueError when it is not a size."""
    return set() if isinstance(size, int) else {n.id for n in ast.walk(_parse(size)) if isinstance(n, ast.Name)}


def evaluate(size: int | str, sizes: Mapping[str, Any]) -> Any:
    """The value of `3`, `height` or `height/8`. Division rounds down. Works on ints, arrays and symbols."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        return sizes[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)

    return size if isinstance(size, int) else value(_parse(size))


def describe(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items()) or "the declared shape"


@dataclass(frozen=True)
class Dim:
    """A named dimension, whose sizes are min, min + step, … max."""

    min: int
    opt: int
    max: int
    step: int = 1

    @property
    def sizes(self) -> range:
        return range(self.min, self.max + 1, self.step)


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of the engine. A string in the shape is a dimension's name or an expression of names."""

    name: str
    shape: tuple[int | str, ...]
    dtype: str = "float32"
    """A NumPy name."""
    range: tuple[int | float, int | float] | None = None
    """Bounds of the random probe values, for an input. Whole numbers stay so in the manifest, or its digests change."""

    def shape_at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(int(evaluate(size, sizes)) for size in self.shape)


@dataclass(frozen=True)
class Profile:
    """What the engine must be right for. A graph's inputs carry these shapes, with the strings as `dim_param`."""

    inputs: tuple[TensorSpec, ...]
    dims: dict[str, Dim] = field(default_factory=dict)

    @property
    def size_count(self) -> int:
        return math.prod(len(dim.sizes) for dim in self.dims.values())

    def corner(self, corner: Corner) -> Sizes:
        return {name: getattr(dim, corner) for name, dim in self.dims.items()}

    def shapes_at(self, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        return {spec.name: spec.shape_at(sizes) for spec in self.inputs}

    def sizes_of(self, shapes: Mapping[str, tuple[int, ...]]) -> Sizes | None:
        """The declared sizes that give these input shapes, or None when they lie outside the profile."""
        if any(len(shapes.get(s.name, ())) != len(s.shape) or s.name not in shapes for s in self.inputs):
            return None
        pairs = [pair for spec in self.inputs for pair in zip(spec.shape, shapes[spec.name], strict=True)]
        seen = {size: actual for size, actual in pairs if size in self.dims}

        def extend(sizes: Sizes, names: list[str]) -> Sizes | None:
            if any(names_in(size) <= sizes.keys() and evaluate(size, sizes) != actual for size, actual in pairs):
                return None
            if not names:
                return {name: sizes[name] for name in self.dims}
            name, allowed = names[0], self.dims[names[0]].sizes
            if name in seen and int(seen[name]) not in allowed:
                return None
            choices = [int(seen[name])] if name in seen else allowed
            found = (extend({**sizes, name: choice}, names[1:]) for choice in choices)
            return next((result for result in found if result is not None), None)

        return extend({}, sorted(self.dims, key=lambda name: name not in seen))
