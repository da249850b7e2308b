"""Takes a call apart into tensors and constants, each under its dotted path."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import libraries
from ..model.outputs import MAX_DEPTH, items_by_key

_LEFT_TO_THE_ENGINE = (torch.Generator, torch.device)
"""An engine draws its own noise, and runs where it is."""


@dataclass
class Parts:
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    types: dict[str, type] = field(default_factory=dict)
    """Of the containers that are neither a list nor a dict."""

    def add(self, path: str, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            self.tensors[path] = value
        elif (items := _contents(value)) is None or path.count(".") > MAX_DEPTH:
            self.constants[path] = value
        else:
            if type(value) not in (list, dict):
                self.types[path] = type(value)
            for key, item in items.items():
                self.add(f"{path}.{key}", item)


def _contents(value: Any) -> Mapping[Any, Any] | None:
    if is_plain(value):
        return None
    if (known := libraries.contents_of(value)) is not None:
        return known or None
    return items_by_key(value) or None


def is_plain(value: Any) -> bool:
    """Whether a config can state it."""
    if type(value) is dict:
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    if type(value) in (list, tuple, torch.Size):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def as_stored(value: Any) -> Any:
    """As JSON gives it back, so that a tuple equals the list in a config."""
    if not is_plain(value):
        return f"a {type(value).__name__}"
    if isinstance(value, dict):
        return {key: as_stored(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [as_stored(item) for item in value]
    return str(value) if isinstance(value, float) and not abs(value) < float("inf") else value


def by_name(method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Without those at their defaults. One that has only a position is `input0`, `input1`, and so on."""
    try:
        parameters = inspect.signature(method).parameters
    except (TypeError, ValueError):  # TorchScript has only a schema
        names, defaults = [each.name for each in getattr(getattr(method, "schema", None), "arguments", ())[1:]], {}
    else:
        names = [p.name for p in parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        defaults = {p.name: p.default for p in parameters.values()}
    names += [f"input{position}" for position in range(len(names), len(args))]
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    order = [*(name for name in (*names, *defaults) if name in given), *given]
    return {name: given[name] for name in order if not _goes_without_saying(given[name], defaults.get(name))}


def _goes_without_saying(value: Any, default: Any) -> bool:
    if isinstance(value, _LEFT_TO_THE_ENGINE) or value is default:
        return True
    return is_plain(value) and is_plain(default) and as_stored(value) == as_stored(default)


def parts_of(arguments: Mapping[str, Any]) -> Parts:
    parts = Parts()
    for name, value in arguments.items():
        parts.add(name, value)
    return parts


def argument_of(path: str) -> str:
    return path.partition(".")[0]


def is_within(path: str, container: str) -> bool:
    return f"{path}.".startswith(f"{container}.")
