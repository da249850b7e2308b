"""How a well-known extension and its kernels are described."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


class NoStandIn(RuntimeError):
    """The model asks for something of an extension that nothing here computes."""


def refuse(**arguments: object) -> None:
    """Each is true if the model uses that argument.

    The reference shares the stand-in, so no check would notice an argument that was ignored.
    """
    if used := [name for name, is_used in arguments.items() if is_used]:
        raise NoStandIn(f"the built-in stand-in for this kernel does not support {' or '.join(used)}")


def _returned(result: Any, arguments: Mapping[str, Any]) -> Any:
    return result


def written_to_output(result: Any, arguments: Mapping[str, Any]) -> Any:
    return arguments["output"]


@dataclass(frozen=True)
class Kernel:
    stand_in: Callable[..., Any]
    """Its parameters are the real kernel's, by position and by name."""
    computes: str
    answer: Callable[[Any, Mapping[str, Any]], Any] = _returned
    """The tensors to compare, out of a call's result and its arguments."""
    half_arguments: tuple[str, ...] = ()
    """Those that the real kernel takes only in 16 bits."""


@dataclass(frozen=True, eq=False)
class Extension:
    modules: tuple[str, ...]
    """Those that offer the kernels. `*.name` is in any package."""
    kernels: Mapping[str, Kernel]
    package: str = ""
    """The package that is missing as a whole when the extension is not installed. Empty for one compiled module."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """What else the modules offer when they are missing."""
    has_common_name: bool = False
    """Then a missing module is this extension only if the file that imports it names one of the kernels."""

    def offers_kernels_in(self, module: str) -> bool:
        return module in self.modules or f"*.{module.rpartition('.')[2]}" in self.modules

    def owns(self, module: str) -> bool:
        return module.partition(".")[0] == self.package or self.offers_kernels_in(module)


def anywhere(*names: str) -> tuple[str, ...]:
    """A compiled module is built into whichever package has copied its source."""
    return tuple(pattern for name in names for pattern in (name, f"*.{name}"))
