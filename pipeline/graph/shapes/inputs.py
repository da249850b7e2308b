"""Gives the graph's inputs the profile's symbols."""

from __future__ import annotations

from collections.abc import Mapping

from ...config.expressions import slacks
from ...config.profile import Dim, Profile, evaluate
from ..ir import Body, Facts
from ..protos import numpy_type
from ..sizes import Size, Symbol, symbols_in


def declare_inputs(graph: Body, profile: Profile) -> None:
    sizes = {name: _size_of(name, dim, {}) for name, dim in profile.dims.items()}
    specs = {spec.name: spec for spec in profile.inputs}
    for value in graph.inputs:
        dtype = numpy_type(value.declared.tensor_type.elem_type) if value.declared else None
        spec = specs.get(value.name)
        # A spec's `range` bounds only the probes, so it says nothing of the values that the engine will meet.
        value.facts = Facts(dtype, tuple(evaluate(size, sizes) for size in spec.shape) if spec else None)


def constraint_slacks(graph: Body, profile: Profile) -> list[Size]:
    """Sizes that the constraints keep from being negative. The analysis itself holds over the whole of `dims`."""
    declared = {s.name: s for s in symbols_in(size for value in graph.inputs for size in value.facts.shape or ())}
    sizes = {name: _size_of(name, dim, declared) for name, dim in profile.dims.items()}
    return [slack for constraint in profile.constraints for slack in slacks(constraint, sizes)]


def _size_of(name: str, dim: Dim, declared: Mapping[str, Symbol]) -> Size:
    """The symbol counts steps, so that halving a multiple of 32 is exact."""
    first, last = dim.sizes[0], dim.sizes[-1]
    if first == last:
        return first
    label = name if dim.step == 1 else f"({name}/{dim.step})"
    symbol = declared.get(label) or Symbol(label, (first // dim.step, last // dim.step), in_profile=True)
    return symbol.size * dim.step + first % dim.step
