"""What a library tells of a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Hints:
    inputs: tuple[str, ...] = ()
    """Those that a call needs, though the signature may make them optional."""
    image_side: int | None = None
    longest_text: int | None = None
    """In tokens."""
    longest_generation: int | None = None
    """The same for a prompt and all that follows it."""
    only_first_result: bool = False
    """The others are for the loss."""
    side_step: int | None = None
    """What an image's sides must be multiples of, or 0 where they cannot vary."""
    pixel_statistics: tuple[list[float], list[float]] | None = None
    """The mean and the deviation that it was trained with, for pixels from 0 to 1."""
    image_reading: Mapping[str, Any] = field(default_factory=dict)
    """The keys of `data` that resize an image as its own code does."""
    postprocess: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class UsualCall:
    """A call in the one form that an engine is made for, of the several that a library's own code uses."""

    arguments: dict[str, Any]
    free: tuple[str, ...] = ()
    """The constants that need not be those that the engine was made for."""
    finish: Callable[[Any], Any] = lambda result: result


@dataclass(frozen=True)
class NamedModel:
    """What a model's name stands for."""

    model: dict[str, Any]
    """The config's `model` section."""
    example: Callable[[Any], object] | None = None
    parts: Callable[[Any], dict[str, str]] = lambda model: {"": ""}
    """The path of each module to convert, and the stem of its config."""
    hints: Hints = field(default_factory=Hints)


@dataclass(frozen=True)
class Detector:
    """What `postprocess` needs to know of a detector."""

    classes: int | None
    obstacle: str = ""
    """Why it takes no suppression of upright boxes."""
    outputs: Callable[[list[str]], dict[str, str]] | None = None
    """From the dotted paths of its results, the `outputs` that leave out those for the loss."""


def comes_from(module: object, package: str, class_name: str) -> bool:
    return any(
        (kind.__module__.partition(".")[0], kind.__name__) == (package, class_name) for kind in type(module).__mro__
    )
