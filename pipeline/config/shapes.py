"""Joins `inputs` and `dims` into a profile, and checks them against each other."""

from __future__ import annotations

import itertools
import keyword
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..errors import Diagnostic
from .base import nearest
from .document import YamlDocument
from .inputs_section import INTEGER_BOUNDS, MAX_ELEMENTS, DimSettings, InputSettings
from .profile import Dim, Profile, TensorSpec, describe, evaluate, names_in, values_at_corners

_MAX_NAMES_IN_A_SIZE = 6


def make_profile(inputs: Mapping[str, InputSettings], dims: Mapping[str, DimSettings]) -> Profile:
    specs = tuple(entry.as_spec(name) for name, entry in inputs.items())
    used = {name for spec in specs for size in spec.shape for name in names_in(size)}
    return Profile(specs, {name: entry.as_dim() for name, entry in dims.items() if name in used})


def profile_mistakes(profile: Profile, declared: list[str], document: YamlDocument) -> Iterator[Diagnostic]:
    """`declared` also holds the dimensions whose own entries were wrong, which need no second message."""
    for name in declared:
        if not name.isidentifier() or keyword.iskeyword(name):
            advice = "use letters, digits and underscores, and no Python keyword"
            yield Diagnostic(f"`{name}` cannot name a dimension", document.where("dims", name), help=advice)
    reported = set(declared)
    for spec in profile.inputs:
        where = document.where("inputs", spec.name, "shape")
        names = {name for size in spec.shape if size not in declared for name in names_in(size)}
        for name in sorted(names - reported):
            meant = nearest(name, declared)
            advice = f"did you mean `{meant}`?" if meant else f"add `{name}: {{min: 1, opt: 4, max: 16}}` under `dims`"
            yield Diagnostic(f"`{name}` in the shape of `{spec.name}` is not in `dims`", where, help=advice)
        reported |= names
        known = all(names_in(size) <= profile.dims.keys() for size in spec.shape)
        if known and (fault := _size_fault(spec, profile.dims)):
            yield Diagnostic(fault, where)
        if spec.length_of:
            yield from _length_mistakes(spec, spec.length_of, profile, document)


def _length_mistakes(spec: TensorSpec, size: str, profile: Profile, document: YamlDocument) -> Iterator[Diagnostic]:
    where, subject = document.where("inputs", spec.name, "length_of"), f"`{spec.name}` holds lengths of `{size}`"
    in_shapes = {name for each in profile.inputs for axis in each.shape for name in names_in(axis)}
    if unknown := sorted(names_in(size) - in_shapes):
        meant = nearest(unknown[0], in_shapes)
        advice = f"did you mean `{meant}`?" if meant else "give the padded axis as its input's `shape` spells it"
        yield Diagnostic(f"{subject}, and no input's shape has `{unknown[0]}`", where, help=advice)
    elif names_in(size) <= profile.dims.keys():
        if fault := _size_fault(replace(spec, shape=(size,)), profile.dims):
            yield Diagnostic(fault, where)
        elif (full := max(values_at_corners(size, profile.dims))) > (spec.range or INTEGER_BOUNDS[spec.dtype])[1]:
            limit = "its `range`" if spec.range else spec.dtype
            yield Diagnostic(f"{subject}, which reaches {full}: more than {limit} allows", where)


def _size_fault(spec: TensorSpec, dims: Mapping[str, Dim]) -> str | None:
    largest = []
    for size in spec.shape:
        names = sorted(names_in(size))
        if len(names) > _MAX_NAMES_IN_A_SIZE:
            return f"`{size}` uses more than {_MAX_NAMES_IN_A_SIZE} dimensions, which is the limit"
        values = []
        for corner in itertools.product(*((dims[name].min, dims[name].max) for name in names)):
            sizes = dict(zip(names, corner, strict=True))
            try:
                values.append(evaluate(size, sizes))
            except ZeroDivisionError:
                return f"`{size}` divides by zero at {describe(sizes)}"
            if values[-1] < 0:
                return f"`{size}` is {values[-1]} at {describe(sizes)}, and a size cannot be negative"
        largest.append(max(values))
    if math.prod(largest) > MAX_ELEMENTS:
        shape = " x ".join(map(str, largest))
        return f"`{spec.name}` is {shape} at its largest, past the limit of {MAX_ELEMENTS:,} elements for one input"
    return None
