"""Finds a part of an object by its path, and makes an object from its parts."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import torch

from ...config.base import nearest
from ...errors import Diagnostic, InputError, SourceLine
from .. import libraries, torch_compat

Value = TypeVar("Value")


def made_as(kind: type, contents: list[Any] | dict[str, Any]) -> Any:
    """Its constructor runs only where nothing else can fill it: it may take other things than the object keeps."""
    if (known := libraries.made_as(kind, contents)) is not None:
        return known
    if hasattr(kind, "_fields"):
        return kind(**contents) if isinstance(contents, dict) else kind(*contents)
    if isinstance(contents, list):
        return kind(contents)
    if issubclass(kind, Mapping):
        make: Any = kind
        return make(**contents) if dataclasses.is_dataclass(kind) else make(contents)
    made: object = object.__new__(kind)
    for name, value in contents.items():
        object.__setattr__(made, name, value)
    return made


def unwrapped(value: Value) -> Value | torch.nn.Module:
    """Without the wrappers for several GPUs and for torch.compile, which hide forward's signature."""
    if isinstance(value, (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)):
        return unwrapped(value.module)
    return value if (inner := torch_compat.uncompiled(value)) is None else unwrapped(inner)


def modules_in(owner: Any) -> dict[str, torch.nn.Module]:
    """Those that it holds itself, by the name that leads to each."""
    if isinstance(owner, torch.nn.Module):
        return dict(owner.named_children())
    if isinstance(owner, (list, tuple)):
        owner = dict(enumerate(owner))
    held = owner if isinstance(owner, Mapping) else getattr(owner, "__dict__", {})
    return {str(name): value for name, value in held.items() if isinstance(value, torch.nn.Module)}


def part_at(owner: Any, path: str, where: SourceLine | None = None) -> Any:
    """A path goes through attributes, keys and positions."""
    for name in filter(None, path.split(".")):
        owner = unwrapped(owner)
        if isinstance(owner, Mapping) and name in owner:
            owner = owner[name]
        elif isinstance(owner, Sequence) and name.isdigit() and int(name) < len(owner):
            owner = owner[int(name)]
        elif getattr(owner, name, None) is not None:
            owner = getattr(owner, name)
        else:
            held = list(modules_in(owner))
            meant = nearest(name, held)
            advice = f"did you mean `{meant}`?" if meant else f"its modules are {', '.join(held[:20]) or 'none'}"
            message = f"there is no module `{path}`: {type(owner).__name__} has no `{name}`"
            raise InputError(Diagnostic(message, where, help=advice))
    return unwrapped(owner)


def module_at(owner: Any, path: str, where: SourceLine | None = None) -> torch.nn.Module:
    part = part_at(owner, path, where)
    if not isinstance(part, torch.nn.Module):
        held = ", ".join(f"{path}.{name}".lstrip(".") for name in modules_in(part))
        message = f"{f'`{path}`' if path else 'the model'} is a {type(part).__name__}, not a torch.nn.Module"
        raise InputError(Diagnostic(message, where, help=f"name one of its modules: {held}" if held else ""))
    return part


def outermost_module(owner: Any, path: str, where: SourceLine | None = None) -> torch.nn.Module:
    """The first on the way to a part."""
    names = path.split(".")
    on_the_way = (part_at(owner, ".".join(names[:count]), where) for count in range(len(names)))
    found = next((each for each in on_the_way if isinstance(each, torch.nn.Module)), None)
    return module_at(owner, path, where) if found is None else found
