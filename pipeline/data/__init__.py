"""The user's real inputs, as batches that the engine could take."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from ..config import Config
from ..config.expressions import names_of, parse_constraint
from ..config.files import array_files
from ..config.profile import Profile, names_in
from ..errors import Diagnostic, InputError
from ..graph.arrays import Feed
from .added import filled_up
from .arrays import array_batches
from .factory import factory_batches
from .fitting import BadData

__all__ = ["batches"]


def batches(config: Config, state: Collection[str] = ()) -> Iterator[Feed]:
    """Streams `data`, the same each time. Every batch lies inside the profile and has the declared types.

    It need not hold the inputs that are named as `state`.
    """
    given = _without(config.declared, state)
    return filled_up(_read(replace(config, profile=given)), given, config.profile)


def _without(profile: Profile, left_out: Collection[str]) -> Profile:
    inputs = tuple(spec for spec in profile.inputs if spec.name not in left_out)
    used = {name for spec in inputs for size in spec.shape for name in names_in(size)}
    constraints = tuple(each for each in profile.constraints if names_of(parse_constraint(each)) <= used)
    return Profile(inputs, {name: dim for name, dim in profile.dims.items() if name in used}, constraints)


def _read(config: Config) -> Iterator[Feed]:
    if config.data is None:
        return
    try:
        if config.data.factory:
            yield from factory_batches(config)
        elif files := array_files(config):
            yield from array_batches(files, config.profile, config.data.allow_nan, config.preprocess)
        else:
            from .images import image_batches  # and Pillow with it

            yield from image_batches(config)
    except BadData as fault:
        raise InputError(Diagnostic(fault.message, config.where("data"), help=fault.advice)) from None
