"""How many numbers each random operator of an ONNX graph draws, by the analysis that the rules use."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...config.profile import Noise, Profile
from ...graph.files import read_graph
from ...graph.ir import Node
from ...graph.protos import onnx_type
from ...graph.shapes import declare_inputs, refresh
from ...graph.sizes import Atom, Call, Expr, Size, Symbol, product
from ..sizes.formula import Formula, apply, constant, size
from .inputs import Shape, declared_sizes

DISTRIBUTIONS: dict[str, Noise] = {
    **dict.fromkeys(("RandomNormal", "RandomNormalLike"), "normal"),
    **dict.fromkeys(("RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial", "Dropout"), "uniform"),
}
_NO_REAL_BOUND = 1 << 30
"""A bound past this comes from the range of an integer type, and says nothing of the model."""


@dataclass(frozen=True)
class Need:
    """What one operator takes in one call of the model."""

    shape: Shape | None
    """With an axis in front for each loop around it. None where no formula of the dimensions gives it."""
    most: float
    dtype: int
    """Of its input, as ONNX numbers types. It is float32 where there is none."""


def needs_of(graph: Path, profile: Profile) -> dict[str, Need]:
    """By the name of each operator's first output. A Dropout that is switched off needs nothing, and is left out."""
    body = read_graph(graph).graph
    declare_inputs(body, profile)
    for node in body.toposort().nodes:
        refresh(node)
    draws = [node for node in body.walk() if node.op in DISTRIBUTIONS and not node.domain and not _is_off(node)]
    return {node.outputs[0].name: _need(node, profile) for node in draws}


def _is_off(node: Node) -> bool:
    if node.op != "Dropout":
        return False
    ratio, training = node.input(1), node.input(2)
    return training is None or training.ints == (0,) or (ratio is not None and ratio.fill == 0)


def _need(node: Node, profile: Profile) -> Need:
    sizes = _shape_of(node)
    for body in node.body.scopes():
        if body.owner and body.owner.op != "If":
            trips = body.owner.input(0) if body.owner.op == "Loop" else None
            sizes = (*trips.sizes, *sizes) if trips and trips.sizes and sizes is not None else None
    dtype = onnx_type((node.inputs[0].facts.dtype if node.inputs else None) or np.float32)
    if sizes is None:
        return Need(None, math.inf, dtype)
    most = node.body.region.bounds(product(sizes))[1]
    shape = declared_sizes([_formula(each) for each in sizes], profile)
    return Need(shape, most if most < _NO_REAL_BOUND else math.inf, dtype)


def _shape_of(node: Node) -> tuple[Size, ...] | None:
    if not node.inputs:
        return tuple(map(int, node.attrs["shape"]))
    shape = node.inputs[0].facts.shape
    return (shape[0], node.attrs.get("sample_size", 1)) if shape and node.op == "Multinomial" else shape


def _formula(count: Size) -> Formula | None:
    if not isinstance(count, Expr):
        return constant(int(count))
    terms = []
    for monomial, scale in count.terms.items():
        factors = [*([constant(scale)] if scale != 1 or not monomial else []), *map(_factor, monomial)]
        if None in factors:
            return None
        terms.append(apply("*", *factors) if len(factors) > 1 else factors[0])
    return apply("+", *terms) if len(terms) > 1 else terms[0]


def _factor(atom: Atom) -> Formula | None:
    if isinstance(atom, Symbol) and atom.in_profile:
        return size(atom.name.strip("()"))
    if isinstance(atom, Call) and atom.kind == "floordiv" and all(parts := [_formula(x) for x in atom.arguments]):
        return apply("//", *parts)
    return None
