"""What a library tells of a model's inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Hints:
    inputs: tuple[str, ...] = ()
    """Those that a call needs, though the signature may make them optional."""
    image_side: int | None = None
    pixel_range: tuple[float, float] | None = None
    longest_text: int | None = None
    """In tokens."""
    only_first_result: bool = False
    """The others are for the loss."""


def comes_from(module: object, package: str, class_name: str) -> bool:
    return any(
        (kind.__module__.partition(".")[0], kind.__name__) == (package, class_name) for kind in type(module).__mro__
    )
