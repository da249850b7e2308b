"""Finds the module that an output folder was made from, in the program's own object."""

from __future__ import annotations

import math
from typing import Any

import torch

from ...config.profile import Profile
from ...errors import Diagnostic, InputError
from ...store.source_module import SourceModule
from ...store.structure import Structure
from ..libraries import network_of
from ..model.arguments import ArgumentError, Arguments, parameters_of
from .describing import input_paths, layout_of, magnitudes_of
from .objects import module_at, modules_in

_ROUNDING = 0.02
"""Weights that were cast to bfloat16 are still the same."""


def module_for(owner: Any, source: SourceModule) -> torch.nn.Module:
    """At its path, or else the one module of the owner that is like it."""
    try:
        module = network_of(module_at(owner, source.path))
    except InputError as error:
        problem = error.diagnostics[0].message
    else:
        if _is_like(module, source):
            return module
        name, place = type(module).__name__, f"`{source.path}`" if source.path else "the owner"
        problem = f"{place} is a {name}" + (" with other layers or sizes" if name == source.class_name else "")
    holders = [owner] if isinstance(owner, torch.nn.Module) else modules_in(owner).values()
    alike = {id(each): each for holder in holders for each in holder.modules() if _is_like(each, source)}
    if len(alike) == 1:
        return next(iter(alike.values()))
    advice = "pass the one module that it was made from" if alike else "pass the object that the config's factory makes"
    raise InputError(Diagnostic(f"it was made from a {source.class_name}, and {problem}", help=advice))


def _is_like(module: torch.nn.Module, source: SourceModule) -> bool:
    return source.class_name in (kind.__name__ for kind in type(module).__mro__) and layout_of(module) == source.layout


def other_weight(module: torch.nn.Module, source: SourceModule) -> str | None:
    """The name of one that is not the engine's. A program may empty its weights, since it no longer needs them."""
    for name, now in magnitudes_of(module).items():
        if now and not math.isclose(now, source.magnitudes.get(name, now), rel_tol=_ROUNDING):
            return name
    return None


def assumed_source(owner: Any, declared: Profile, result: Structure) -> SourceModule:
    """For a folder that does not say what it was made from: the owner's own forward."""
    module = network_of(module_at(owner, ""))
    try:
        arguments = Arguments([spec.name for spec in declared.inputs], parameters_of(module.forward), {})
    except ArgumentError as error:
        raise InputError(f"its inputs do not fit {type(module).__name__}.forward: {error}") from None
    inputs, _ = input_paths(module.forward, arguments, declared)
    return SourceModule("", "forward", type(module).__name__, layout_of(module), {}, inputs, {}, result)
