"""A rewrite that acts before ONNX exists, where no ONNX would come out or the meaning would be lost on the way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Replacement = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Lowering:
    """Replacements, at whichever level is early enough. PyTorch's reference outputs never see them."""

    name: str
    """In kebab case; `fix.disable` and `pth2trt explain` take it."""
    description: str
    """What it matches and why, with a one-line summary first."""
    patches: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """`module:attribute.path` → a function from the original to its stand-in, for Python that cannot be traced.

    A patch applies while tracing, only if the model has imported that module, and to every alias of a function.
    It is an error if the module lacks the attribute.
    """
    calls: Mapping[Callable[..., Any], Replacement] = field(default_factory=dict)
    """A torch function → its stand-in, which still sees symbolic sizes. Return NotImplemented to decline."""
    rewrite: Callable[[Any], Any] | None = None
    """An exported program → the same or another, before decomposition. It returns its argument to decline."""
    decompositions: Mapping[Any, Replacement] = field(default_factory=dict)
    """An ATen overload → the same in simpler torch operators. Return NotImplemented to decline."""
    translations: Mapping[Any, Replacement] = field(default_factory=dict)
    """An ATen or custom overload → an ONNX Script function, as `torch.onnx.export` takes them."""
    symbolics: Mapping[str, Replacement] = field(default_factory=dict)
    """`aten::name` → a symbolic function, for the TorchScript exporter."""


class Unsupported(Exception):
    """Raised by a replacement to refuse the model at the calling line, or at the line of an FX `node`."""

    def __init__(self, reason: str, help: str = "", node: Any = None) -> None:
        super().__init__(reason)
        self.reason, self.help, self.node = reason, help, node
