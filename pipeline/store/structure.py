"""The nesting of a model's result, as JSON, so that flat engine outputs can be put back into it."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Mapping
from typing import Any

Structure = dict[str, Any]
"""`{"tensor": name}`, `{"constant": value}`, `{"tuple" | "list": [...]}`, `{"dict": {...}}`, or
`{"namedtuple": {...}, "type": name}`."""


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
