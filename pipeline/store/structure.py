"""The nesting of a model's result, as JSON, so that flat engine outputs can be put back into it."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Collection, Mapping
from typing import Any

Structure = dict[str, Any]
"""`{"tensor": name}`, `{"constant": value}`, `{"tuple" | "list": [...]}`, `{"dict": {...}}`, or
`{"namedtuple": {...}, "type": name}`."""


def tensors_in(structure: Structure) -> list[str]:
    if "tensor" in structure:
        return [structure["tensor"]]
    return [name for item in contents_of(structure)[1].values() for name in tensors_in(item)]


def without(structure: Structure, names: Collection[str]) -> Structure | None:
    """None where no tensor is left. A tuple or a list that is left with one item gives way to it."""
    held = tensors_in(structure)
    if not any(name in names for name in held):
        return structure
    if all(name in names for name in held):
        return None
    kind, items = contents_of(structure)
    kept = {key: rest for key, item in items.items() if (rest := without(item, names))}
    if kind in ("dict", "namedtuple"):
        return {**structure, kind: kept}
    return next(iter(kept.values())) if len(kept) == 1 < len(items) else {kind: list(kept.values())}


def contents_of(structure: Structure) -> tuple[str, dict[Any, Structure]]:
    kind = next(kind for kind in ("constant", "dict", "namedtuple", "list", "tuple") if kind in structure)
    items = () if kind == "constant" else structure[kind]
    return kind, items if isinstance(items, dict) else dict(enumerate(items))


def rebuild(structure: Structure, tensors: Mapping[str, Any]) -> Any:
    if "tensor" in structure:
        return tensors[structure["tensor"]]
    if "constant" in structure:
        return structure["constant"]
    if "dict" in structure:
        return {key: rebuild(item, tensors) for key, item in structure["dict"].items()}
    if "namedtuple" in structure:
        fields = structure["namedtuple"]
        name = structure["type"] if structure["type"].isidentifier() else "Result"
        kind: Any = namedtuple(name, list(fields), rename=True)  # type: ignore[misc]
        return kind(*(rebuild(item, tensors) for item in fields.values()))
    if "list" in structure:
        return [rebuild(item, tensors) for item in structure["list"]]
    return tuple(rebuild(item, tensors) for item in structure["tuple"])
