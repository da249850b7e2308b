"""Gives the graph's inputs the profile's symbols."""

from __future__ import annotations

from ...config.profile import Dim, Profile, evaluate
from ..ir import Body, Facts
from ..protos import numpy_type
from ..sizes import Size, Symbol


def declare_inputs(graph: Body, profile: Profile) -> None:
    sizes = {name: _size_of(name, dim) for name, dim in profile.dims.items()}
    specs = {spec.name: spec for spec in profile.inputs}
    for value in graph.inputs:
        dtype = numpy_type(value.declared.tensor_type.elem_type) if value.declared else None
        spec = specs.get(value.name)
        # A spec's `range` bounds only the probes, so it says nothing of the values that the engine will meet.
        value.facts = Facts(dtype, tuple(evaluate(size, sizes) for size in spec.shape) if spec else None)


def _size_of(name: str, dim: Dim) -> Size:
    """The symbol counts steps, so that halving a multiple of 32 is exact."""
    first, last = dim.sizes[0], dim.sizes[-1]
    if first == last:
        return first
    label = name if dim.step == 1 else f"({name}/{dim.step})"
    return Symbol(label, (first // dim.step, last // dim.step), in_profile=True).size * dim.step + first % dim.step
