"""The user's real inputs, as batches that the engine could take."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..config import Config
from ..config.files import array_files
from ..errors import Diagnostic, InputError
from ..graph.arrays import Feed
from .added import filled_up
from .arrays import array_batches
from .factory import factory_batches
from .fitting import BadData

__all__ = ["batches"]


def batches(config: Config) -> Iterator[Feed]:
    """Streams `data`, the same each time. Every batch lies inside the profile and has the declared types."""
    return filled_up(_read(replace(config, profile=config.declared)), config.declared, config.profile)


def _read(config: Config) -> Iterator[Feed]:
    if config.data is None:
        return
    try:
        if config.data.factory:
            yield from factory_batches(config)
        elif files := array_files(config):
            yield from array_batches(files, config.profile, config.data.allow_nan)
        else:
            from .images import image_batches  # and Pillow with it

            yield from image_batches(config)
    except BadData as fault:
        raise InputError(Diagnostic(fault.message, config.where("data"), help=fault.advice)) from None
