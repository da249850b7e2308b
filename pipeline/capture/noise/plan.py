"""Gives each of a model's draws an input of the engine, and serves the draws from those."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...config.profile import Profile, Sizes, TensorSpec, evaluate
from .. import torch_compat
from ..diagnose.source_lines import SourceFinder
from ..loops.runtime import is_in_a_pass
from ..sizes.formula import Formula
from .drawing import Site, drawing
from .inputs import USUAL_POOL, NoiseInput, Shape, declared_sizes, free_names, noise_input
from .survey import Sightings

_MOST_INPUTS_OF_A_SITE = 16


class UnplannedDraw(BaseException):
    """A site drew in a way that its inputs do not fit. No Exception, for the same reason as RefusedDraw."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.site = site


@dataclass(frozen=True)
class SitePlan:
    inputs: tuple[NoiseInput, ...]
    is_shared: bool
    """Whether all the draws take from one input: a pool, or a stack with a row for each."""


@dataclass
class Plan:
    """A provider of added inputs. With no sites at all it gives the means."""

    sites: dict[Site, SitePlan] | None
    sources: SourceFinder

    @property
    def specs(self) -> list[TensorSpec]:
        return [each.spec for plan in (self.sites or {}).values() for each in plan.inputs]

    def given(self, tensors: Sequence[Tensor]) -> contextlib.AbstractContextManager[None]:
        named = dict(zip((spec.name for spec in self.specs), tensors, strict=True))
        draws: Counter[Site] = Counter()
        # In tensors, which a Loop carries from pass to pass.
        pools = (each for plan in (self.sites or {}).values() for each in plan.inputs if each.is_pool)
        taken = {each.spec.name: torch.zeros(1, dtype=torch.int64) for each in pools}

        def take(site: Site, shape: Sequence[Any]) -> Tensor:
            plan, index = (self.sites or {}).get(site), draws[site]
            draws[site] += 1
            if plan is None or (index >= len(plan.inputs) and not plan.is_shared):
                raise UnplannedDraw(site)
            source = plan.inputs[0 if plan.is_shared else index]
            noise = named[source.spec.name]
            if source.is_pool:
                drawn = _from_pool(noise, int(source.spec.shape[0]), shape, taken[source.spec.name])
                taken[source.spec.name].add_(math.prod(shape))
                return drawn
            if is_in_a_pass():
                raise UnplannedDraw(site)
            if torch_compat.is_torchscript_tracing():
                return (noise[index] if plan.is_shared else noise).reshape(shape).clone()
            if (plan.is_shared and index >= noise.shape[0]) or not _fits(noise.shape[int(plan.is_shared) :], shape):
                raise UnplannedDraw(site)
            return (noise[index] if plan.is_shared else noise).clone()

        return drawing(None if self.sites is None else take, self.sources)


def _fits(given: Sequence[Any], wanted: Sequence[Any]) -> bool:
    """In a trace each comparison leaves a guard, which is then tested at every declared size."""
    if len(given) != len(wanted) or torch_compat.depends_on_values(wanted):
        return False
    return all(one == other for one, other in zip(given, wanted, strict=True))


def _from_pool(pool: Tensor, length: int, shape: Sequence[Any], start: Tensor) -> Tensor:
    places = torch.zeros(1, dtype=torch.int64)
    for size in shape:
        places = places[..., None] * size + torch.arange(size)
    places = places + start
    passes = places.div(length, rounding_mode="trunc")
    return pool[(places.fmod(length) * (passes + 1) + passes).fmod(length)][0]


def plan_sites(
    found: dict[Site, Sightings], pooled: Iterable[Site], profile: Profile, outputs: Iterable[str]
) -> dict[Site, SitePlan]:
    """The sites in `pooled` have outgrown an earlier plan."""
    names, pooled = free_names([*outputs, *(spec.name for spec in profile.inputs)]), list(pooled)
    plans = {}
    for site in dict.fromkeys([*found, *pooled]):
        seen = found.get(site, Sightings())
        most = max([USUAL_POOL, *(sum(map(math.prod, shapes)) for _, shapes in seen.eager)])
        shapes, is_shared = ([None], True) if site in pooled else _layout(seen, profile)
        plans[site] = SitePlan(tuple(noise_input(next(names), site[1], shape, most) for shape in shapes), is_shared)
    return plans


def _layout(seen: Sightings, profile: Profile) -> tuple[list[Shape | None], bool]:
    counts = {len(shapes) for shapes in (*(shapes for _, shapes in seen.eager), *seen.traced)}
    if len(counts) == 1 and max(counts) <= _MOST_INPUTS_OF_A_SITE:
        each = [
            _common_shape(
                [(sizes, shapes[index]) for sizes, shapes in seen.eager], [t[index] for t in seen.traced], profile
            )
            for index in range(max(counts))
        ]
        return (each, False) if any(shape is not None for shape in each) else ([None], True)
    stacks = [(sizes, (len(shapes), *shape)) for sizes, shapes in seen.eager for shape in dict.fromkeys(shapes)]
    rows = _common_shape([(sizes, stack[:1]) for sizes, stack in stacks], [], profile)
    row = _common_shape([(sizes, stack[1:]) for sizes, stack in stacks], [s for t in seen.traced for s in t], profile)
    return [None if rows is None or row is None else (*rows, *row)], True


def _common_shape(
    eager: list[tuple[Sizes, tuple[int, ...]]], traced: list[tuple[Formula | None, ...]], profile: Profile
) -> Shape | None:
    """A trace's formulas if the eager calls bear them out, and else the simplest sizes that those suggest."""
    shapes = [declared_sizes(formulas, profile) for formulas in traced]
    ranks = {len(shape) for shape in (*traced, *(shape for _, shape in eager))}
    if None in shapes or len(ranks) != 1:
        return None
    common = []
    for axis in range(max(ranks)):
        points = [(sizes, shape[axis]) for sizes, shape in eager]
        guesses = (*(shape[axis] for shape in shapes if shape), *_guesses(points, profile))
        fitting = [size for size in guesses if all(evaluate(size, sizes) == actual for sizes, actual in points)]
        if not fitting:
            return None
        common.append(fitting[0])
    return tuple(common)


def _guesses(points: list[tuple[Sizes, int]], profile: Profile) -> Iterator[int | str]:
    for sizes, actual in points[:1]:
        yield actual
        yield from (size for spec in profile.inputs for size in spec.shape if isinstance(size, str))
        for name, value in sizes.items():
            yield name
            if actual and value:
                yield f"{actual // value}*{name}" if actual > value else f"{name}/{value // actual}"
