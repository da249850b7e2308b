"""The inputs of a model and every size that they may take."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

from .expressions import evaluate as evaluate
from .expressions import holds, names_of, parse_constraint
from .expressions import names_in as names_in
from .region import Region
from .region import Sizes as Sizes

Corner = Literal["min", "opt", "max"]
CORNERS: tuple[Corner, ...] = ("min", "opt", "max")
MaskKind = Literal["mask", "padding"]
Kind = Literal["mask", "padding", "values"]
Noise = Literal["normal", "uniform"]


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


def values_at_corners(size: int | str, dims: Mapping[str, Dim]) -> list[int]:
    """Among them are its least and its greatest. A size such as `total-past` is not least where its terms are."""
    names = sorted(names_in(size))
    corners = itertools.product(*((dims[name].min, dims[name].max) for name in names))
    return [int(evaluate(size, dict(zip(names, corner, strict=True)))) for corner in corners]


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of the engine. A string in the shape is a dimension's name or an expression of names."""

    name: str
    shape: tuple[int | str, ...]
    dtype: str = "float32"
    """A NumPy name."""
    range: tuple[int | float, int | float] | None = None
    """Bounds of the random probe values, for an input. Whole numbers stay so in the manifest, or its digests change."""
    kind: Kind | None = None
    """As the config states it. `mask_kind` also goes by the name."""
    length_of: str | None = None
    """The size that the values are lengths along: each is from 1 to that size, and one is the whole of it."""
    noise: Noise | None = None
    """For an input that the export added in place of a random draw: standard normal, or uniform in [0, 1)."""

    @property
    def mask_kind(self) -> MaskKind | None:
        """`mask` where ones mark the real positions, `padding` where they mark the others, and None for no mask."""
        if self.kind or self.length_of or self.noise:
            return None if self.kind == "values" else self.kind
        is_zero_or_one = tuple(self.range) == (0, 1) if self.range else "float" not in self.dtype
        if not (self.shape and is_zero_or_one and "mask" in self.name.lower()):
            return None
        return "padding" if "pad" in self.name.lower() else "mask"

    @property
    def item_bytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return int(bits[0]) // 8 if bits else 1

    def stored(self) -> dict[str, Any]:
        """As the manifest holds it. A meaning that is not stated is left out, so that it changes no digest."""
        optional = ("kind", "length_of", "noise")
        return {key: value for key, value in asdict(self).items() if value or key not in optional}

    def shape_at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(int(evaluate(size, sizes)) for size in self.shape)


@dataclass(frozen=True)
class Profile:
    """What the engine must be right for. A graph's inputs carry these shapes, with the strings as `dim_param`."""

    inputs: tuple[TensorSpec, ...]
    dims: dict[str, Dim] = field(default_factory=dict)
    constraints: tuple[str, ...] = ()
    """Sizes that break one are not declared. `opt` meets them all."""

    @cached_property
    def region(self) -> Region:
        named = {name for constraint in self.constraints for name in names_of(parse_constraint(constraint))}
        return Region(self.constraints, {name: dim.sizes for name, dim in self.dims.items() if name in named})

    @property
    def size_count(self) -> int:
        """Of the ranges, which is what TensorRT plans for: sizes that break a constraint count too."""
        return math.prod(len(dim.sizes) for dim in self.dims.values())

    def extended(self, inputs: Iterable[TensorSpec], dims: Mapping[str, Dim] | None = None) -> Profile:
        """With the inputs and dimensions that the export adds, for state and noise, after its own."""
        return Profile((*self.inputs, *inputs), {**self.dims, **(dims or {})}, self.constraints)

    def stored(self) -> dict[str, Any]:
        """As the manifest holds it, and as it is hashed."""
        dims = {name: asdict(dim) for name, dim in self.dims.items()}
        constraints = {"constraints": list(self.constraints)} if self.constraints else {}
        return {"inputs": [spec.stored() for spec in self.inputs], "dims": dims, **constraints}

    def allows(self, sizes: Mapping[str, int]) -> bool:
        """Whether sizes from the ranges of `dims` meet every constraint."""
        return bool(self.region.allows(sizes))

    def broken_by(self, sizes: Mapping[str, int]) -> str | None:
        """The first constraint that these sizes break."""
        return next((constraint for constraint in self.constraints if not holds(constraint, sizes)), None)

    def nearest_allowed(self, sizes: Mapping[str, int]) -> Sizes:
        """The same sizes if they are allowed, and else sizes near them on the border of the constraints."""
        opt = self.bounds("opt")
        return self.region.nearest(dict(sizes), opt) or opt

    def corner(self, corner: Corner) -> Sizes:
        """Every dimension at that bound, or as near as the constraints allow."""
        return self.nearest_allowed(self.bounds(corner))

    def extremes(self) -> list[Sizes]:
        """Each constrained dimension at its largest and at its smallest, where the corners cannot take it there."""
        smallest, largest, names = self.corner("min"), self.corner("max"), list(self.region.ranges)
        found: list[Sizes] = []
        for start, end, bounds in ((smallest, largest, self.bounds("max")), (largest, smallest, self.bounds("min"))):
            for name in names:
                if end[name] != bounds[name]:
                    found.append(self.region.advance(start, bounds, [name, *names]))
        return [sizes for index, sizes in enumerate(found) if sizes not in (smallest, largest, *found[:index])]

    def bounds(self, corner: Corner) -> Sizes:
        """Every dimension at that bound, whether the constraints allow it or not."""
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
                return {name: sizes[name] for name in self.dims} if self.allows(sizes) else None
            name, allowed = names[0], self.dims[names[0]].sizes
            if name in seen and int(seen[name]) not in allowed:
                return None
            choices = [int(seen[name])] if name in seen else allowed
            found = (extend({**sizes, name: choice}, names[1:]) for choice in choices)
            return next((result for result in found if result is not None), None)

        return extend({}, sorted(self.dims, key=lambda name: name not in seen))
