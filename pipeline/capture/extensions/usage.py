"""Notes which built-in stand-ins a model calls."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from .. import torch_compat
from .kernel import Kernel


@dataclass
class Use:
    kernel: Kernel
    real: Callable[..., Any] | None
    """None where the extension is not installed."""
    call: inspect.BoundArguments | None = None
    """A copy of the first one, to try the real kernel on."""


# A model's modules keep the stand-ins that they imported, also from one export to the next.
_records: list[dict[str, Use]] = []


@contextmanager
def recording_uses(uses: dict[str, Use]) -> Iterator[None]:
    _records.append(uses)
    try:
        yield
    finally:
        _records.pop()


def noticed(name: str, kernel: Kernel, real: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """The stand-in. Tensors on a GPU still get the real kernel: one that is being compared may call another."""

    @functools.wraps(kernel.stand_in)
    def call(*args: Any, **kwargs: Any) -> Any:
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)]
        if real and any(tensor.device.type == "cuda" for tensor in tensors):
            return real(*args, **kwargs)
        if _records:
            use = _records[-1].setdefault(name, Use(kernel, real))
            if real and use.call is None and not any(map(torch_compat.is_traced, tensors)):
                with torch_compat.unobserved():
                    use.call = copy_of(inspect.signature(kernel.stand_in).bind(*args, **kwargs), lambda _, x: x.clone())
        return kernel.stand_in(*args, **kwargs)

    return call


def copy_of(
    call: inspect.BoundArguments, convert: Callable[[str, torch.Tensor], torch.Tensor]
) -> inspect.BoundArguments:
    """`convert` takes each tensor, with the name of its parameter."""
    copy = call.signature.bind(*call.args, **call.kwargs)
    for name, value in call.arguments.items():
        copy.arguments[name] = torch_compat.tree_map_only(torch.Tensor, functools.partial(convert, name), value)
    return copy
