"""What an output folder keeps of the module that it was made from, so that the engine can take its place."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .structure import Structure


@dataclass(frozen=True)
class SourceModule:
    """Dotted paths lead into a call's arguments, or into its result."""

    path: str
    """From the object that the factory made."""
    method: str
    class_name: str
    layout: str
    """A digest of the names and shapes of its parameters."""
    magnitudes: dict[str, float]
    """The mean of a few of them, which tells one checkpoint from another."""
    inputs: dict[str, str]
    """By its path, the input that takes each tensor of a call."""
    constants: dict[str, Any]
    result: Structure
    """With the part that feeds each argument of `fed_back`, as a tensor of that argument's name."""
    result_types: dict[str, str] = field(default_factory=dict)
    """`module:class` by path, for the containers that are neither a list, a tuple nor a dict."""
    fed_back: tuple[str, ...] = ()
    """The arguments whose state the engine keeps."""
    updated: dict[str, str] = field(default_factory=dict)
    """The arguments that a call changes in place and returns, each with its path in the result."""
    obstacle: str = ""
    """Why the engine cannot stand for the module, if it cannot."""
