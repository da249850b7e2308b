"""Puts an engine's outputs into the containers that the module returned."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import torch

from ...store.source_module import SourceModule
from ...store.structure import Structure, contents_of, rebuild
from .. import libraries
from ..model.outputs import items_by_key
from .objects import made_as


class ResultBuilder:
    def __init__(self, module: torch.nn.Module, source: SourceModule) -> None:
        self._source = source
        self._types = {path: _class_named(name, module) for path, name in source.result_types.items()}

    def built(self, tensors: Mapping[str, Any], arguments: Mapping[str, Any]) -> Any:
        """An argument that the module would have changed in place is changed too."""
        targets = {path: arguments[name] for name, path in self._source.updated.items() if name in arguments}

        def build(structure: Structure, path: str) -> Any:
            if "tensor" in structure or "constant" in structure:
                return rebuild(structure, tensors)
            form, items = contents_of(structure)
            kind = self._types.get(path) or _plain_class(structure, form, list(items))
            if (made := libraries.made_as(kind, rebuild(structure, tensors))) is None:
                contents = {key: build(item, f"{path}.{key}".lstrip(".")) for key, item in items.items()}
                made = made_as(kind, list(contents.values()) if form in ("tuple", "list") else contents)
            return _overwritten(targets[path], made) if path in targets else made

        return build(self._source.result, "")


def _plain_class(structure: Structure, form: str, keys: list[Any]) -> type:
    if form == "namedtuple":
        return type(rebuild({**structure, form: {key: {"constant": None} for key in keys}}, {}))
    return {"tuple": tuple, "list": list}.get(form, dict)


def _overwritten(target: Any, value: Any) -> Any:
    if type(target) is not type(value):
        return value
    if isinstance(target, list):
        target[:] = value
    elif isinstance(target, dict):
        target.update(value)
    else:
        for name, item in items_by_key(value).items():
            setattr(target, str(name), item)
    return target


def _class_named(name: str, module: torch.nn.Module) -> type | None:
    """Nothing is imported for a folder's sake. The model's own file may go by another name than it did then."""
    home, _, qualified = name.partition(":")
    for candidate in dict.fromkeys([home, *(type(each).__module__ for each in module.modules())]):
        found: Any = sys.modules.get(candidate)
        for part in qualified.split("."):
            found = getattr(found, part, None)
        if isinstance(found, type):
            return found
    return None
