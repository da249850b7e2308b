"""TensorRT's optimisation profiles, from the declared dimensions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..config.build_section import Tuning
from ..config.profile import Dim, Profile, TensorSpec, describe, values_at_corners
from ..errors import Diagnostic, InputError

Shape = tuple[int, ...]


def all_profiles(profile: Profile, further: Sequence[Mapping[str, Tuning]]) -> list[Profile]:
    """The declared profile, then each of `build.profiles`."""
    return [profile, *(_narrowed(profile, tunings, index) for index, tunings in enumerate(further))]


def _narrowed(profile: Profile, tunings: Mapping[str, Tuning], index: int) -> Profile:
    dims = dict(profile.dims)
    for name, tuning in tunings.items():
        key = f"build.profiles[{index}].{name}"
        if name not in dims:
            raise InputError(Diagnostic(f"{key} is not in `dims`", help=f"use one of: {', '.join(dims) or 'none'}"))
        whole, bounds = dims[name], [tuning.min, tuning.opt, tuning.max]
        if bounds != sorted(bounds) or any(size not in whole.sizes for size in bounds):
            allowed = f"{whole.min} to {whole.max} in steps of {whole.step}"
            raise InputError(f"{key} needs min <= opt <= max, each a declared size ({allowed})")
        dims[name] = Dim(tuning.min, tuning.opt, tuning.max, whole.step)
    opt = {name: dim.opt for name, dim in dims.items()}
    tuned = {name: Dim(opt[name], opt[name], opt[name]) for name in tunings}
    if (usual := replace(profile, dims=dims | tuned).region.nearest(opt, opt)) is None:
        broken = f"the constraint `{profile.broken_by(opt)}`"
        raise InputError(f"build.profiles[{index}] is tuned for {describe(opt)}, which breaks {broken}")
    return replace(profile, dims={name: replace(dim, opt=usual[name]) for name, dim in dims.items()})


def shape_range(spec: TensorSpec, profile: Profile) -> tuple[Shape, Shape, Shape]:
    """The smallest, tuned and largest shape."""
    extremes = [values_at_corners(size, profile.dims) for size in spec.shape]
    return tuple(map(min, extremes)), spec.shape_at(profile.corner("opt")), tuple(map(max, extremes))


def holding(profiles: Sequence[Profile], sizes: Mapping[str, int]) -> list[int]:
    """The index of each profile that takes these sizes."""
    return [i for i, each in enumerate(profiles) if all(sizes[name] in dim.sizes for name, dim in each.dims.items())]
