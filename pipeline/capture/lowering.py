"""A rewrite that acts before ONNX exists, where no ONNX would come out or the meaning would be lost on the way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Replacement = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Lowering:
    """Replacements, at whichever of four levels is early enough. PyTorch's reference outputs never see them."""

    name: str
    """In kebab case; `fix.disable` and `pth2trt explain` take it."""
    description: str
    """What it matches and why, with a one-line summary first."""
    patches: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """`module:attribute.path` → a function from the original to its stand-in, for Python that cannot be traced.

    A patch applies while tracing, and only if the model has imported that module.
    """
    calls: Mapping[Callable[..., Any], Replacement] = field(default_factory=dict)
    """A torch function → its stand-in, which still sees symbolic sizes. Return NotImplemented to decline."""
    decompositions: Mapping[Any, Replacement] = field(default_factory=dict)
    """An ATen overload → the same in simpler torch operators. Return NotImplemented to decline."""
    translations: Mapping[Any, Replacement] = field(default_factory=dict)
    """An ATen or custom overload → an ONNX Script function, as `torch.onnx.export` takes them."""


class Unsupported(Exception):
    """Raised by a replacement to refuse the model at the calling line."""

    def __init__(self, reason: str, help: str = "") -> None:
        super().__init__(reason)
        self.reason, self.help = reason, help
