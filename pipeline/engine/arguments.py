"""Holds a call's arguments against the declared inputs, and says what is wrong in the config's own terms."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..config.profile import Profile, Sizes, TensorSpec, describe, evaluate, names_in
from ..errors import Diagnostic, InputError
from .profiles import Shape

_WIDEN = "to take it, widen `dims` in the config and run pth2trt again"


def by_name(
    profile: Profile, positional: Sequence[Any], named: Mapping[str, Any], optional: Collection[str] = ()
) -> dict[str, Any]:
    """The `optional` inputs, which are state and noise, go by name alone."""
    names = [spec.name for spec in profile.inputs if spec.name not in optional]
    takes = f"the engine takes {', '.join(names) or 'none'}"
    if optional:
        takes += f"; it supplies {', '.join(optional)} itself, unless given by name"
    if len(positional) > len(names):
        raise InputError(f"{len(positional)} inputs were given, and {takes}")
    given = dict(zip(names, positional, strict=False))
    problems = [f"input {name!r} was given twice" for name in named if name in given]
    problems += [f"there is no input {name!r}" for name in named if name not in (*names, *optional)]
    problems += [f"input {name!r} is missing" for name in names if name not in given and name not in named]
    if problems:
        raise InputError(*(f"{problem}: {takes}" for problem in problems))
    return given | dict(named)


def check_kind(spec: TensorSpec, dtype: str) -> None:
    """Widths are converted, and kinds are not: a uint8 image given for floats has missed its scaling."""
    kinds = [next((k for k in ("float", "int", "bool") if k in name), name) for name in (dtype, spec.dtype)]
    if kinds[0] != kinds[1]:
        raise InputError(f"input {spec.name!r} has type {dtype}, and the model takes {spec.dtype}")


def sizes_of(profile: Profile, shapes: Mapping[str, Shape]) -> Sizes:
    """The size of each named dimension. TensorRT itself would run a size between two steps, and might be wrong."""
    sizes = profile.sizes_of(shapes)
    if sizes is None:
        raise InputError(_why_not(profile, shapes))
    return sizes


def _why_not(profile: Profile, shapes: Mapping[str, Shape]) -> Diagnostic:
    def wrong(spec: TensorSpec, reason: str, help: str = "") -> Diagnostic:
        return Diagnostic(f"input {spec.name!r} has shape {list(shapes[spec.name])}: {reason}", help=help)

    if profile.constraints and (sizes := replace(profile, constraints=()).sizes_of(shapes)):
        named = describe({name: sizes[name] for name in profile.region.ranges})
        return Diagnostic(f"the sizes {named} break the constraint `{profile.broken_by(sizes)}`")
    for spec in profile.inputs:
        shape = shapes[spec.name]
        fixed = [(size, actual) for size, actual in zip(spec.shape, shape, strict=False) if isinstance(size, int)]
        if len(shape) != len(spec.shape) or any(size != actual for size, actual in fixed):
            return wrong(spec, f"the engine takes [{', '.join(map(str, spec.shape))}]")
    axes = [
        (s, str(size), actual) for s in profile.inputs for size, actual in zip(s.shape, shapes[s.name], strict=True)
    ]
    seen: Sizes = {}
    for spec, name, actual in axes:
        if (dim := profile.dims.get(name)) is None:
            continue
        if actual not in dim.sizes:
            steps = f" in steps of {dim.step}" if dim.step > 1 else ""
            return wrong(spec, f"{name} is {actual}, and the engine takes {dim.min} to {dim.max}{steps}", _WIDEN)
        if seen.setdefault(name, actual) != actual:
            return wrong(spec, f"{name} is {actual} here, and {seen[name]} before")
    for spec, size, actual in axes:
        if names_in(size) <= seen.keys() and evaluate(size, seen) != actual:
            return wrong(spec, f"{size} is {evaluate(size, seen)}, not {actual}")
    given = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
    return Diagnostic(f"no sizes in `dims` give these shapes: {given}", help=_WIDEN)
