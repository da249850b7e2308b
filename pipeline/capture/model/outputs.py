"""Flattens a model's result into its tensors, and records how they were nested."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch

from ...store.structure import Structure, without
from .output_names import OutputPath

MAX_DEPTH = 12


def items_of(value: Any) -> tuple[str, list[tuple[int | str, Any]]] | None:
    """The kind of container, and what it holds."""
    if isinstance(value, Mapping):
        return "dict", [(str(key), item) for key, item in value.items()]
    if isinstance(value, (tuple, list)):
        fields = getattr(value, "_fields", None) or getattr(type(value), "__match_args__", None)
        if fields and len(fields) == len(value):
            return "namedtuple", list(zip(fields, value, strict=True))
        return "list" if isinstance(value, list) else "tuple", list(enumerate(value))
    if dataclasses.is_dataclass(value):
        return "dict", [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    symbolic = isinstance(value, (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool))
    if hasattr(value, "__dict__") and not symbolic and not callable(value):
        return "dict", [(key, item) for key, item in vars(value).items() if not key.startswith("_")]
    return None


def items_by_key(value: Any) -> dict[int | str, Any]:
    """Empty for what is no container."""
    container = items_of(value)
    return dict(container[1]) if container else {}


def leaves(value: Any, path: OutputPath = ()) -> Iterator[tuple[OutputPath, Any]]:
    if (container := items_of(value)) is None or len(path) > MAX_DEPTH:
        yield path, value
    else:
        for key, item in container[1]:
            yield from leaves(item, (*path, key))


def tensors_of(result: Any) -> dict[OutputPath, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(result) if isinstance(leaf, torch.Tensor)}


def part_of(result: Any, path: OutputPath) -> Any:
    """None where the result has no such part."""
    for key in path:
        result = items_by_key(result).get(key)
    return result


def structure_of(value: Any, names: Mapping[OutputPath, str], state: Collection[OutputPath] = ()) -> Structure:
    """Without the parts that are `state`. A tensor that is not kept is left out of a dict, and is None elsewhere."""
    whole = _structure_at((), value, {**names, **dict.fromkeys(state, "")})
    return without(whole, {""}) or whole


def _structure_at(path: OutputPath, value: Any, names: Mapping[OutputPath, str]) -> Structure:
    if path in names:
        return {"tensor": names[path]}
    if (container := items_of(value)) is None or len(path) > MAX_DEPTH:
        return {"constant": value if isinstance(value, (bool, int, float, str)) else None}
    kind, items = container
    inner = {key: _structure_at((*path, key), item, names) for key, item in items}
    if kind == "dict":
        dropped = {key for key, item in items if isinstance(item, torch.Tensor) and (*path, key) not in names}
        return {kind: {key: item for key, item in inner.items() if key not in dropped}}
    return {kind: inner, "type": type(value).__name__} if kind == "namedtuple" else {kind: list(inner.values())}
