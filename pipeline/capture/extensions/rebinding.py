"""Puts one object in place of another, under every name that the model has for it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any
from unittest.mock import patch

import torch

from ..diagnose.source_lines import is_model_file


class Rebinder:
    """All is undone with `undo`, also in the modules that are imported meanwhile."""

    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        self._swaps: list[tuple[Any, Any]] = []

    def rebind(self, owner: Any, name: str, new: Any) -> None:
        old = getattr(owner, name)
        is_static = isinstance(inspect.getattr_static(owner, name, None), staticmethod)
        self._undo.enter_context(patch.object(owner, name, staticmethod(new) if is_static else new))
        # A method may be inherited, and then the other classes that have it are not meant.
        if isinstance(owner, ModuleType):
            _swap_in_code(old, new)
            self._undo.callback(_swap_in_code, new, old)
            self._swaps.append((old, new))

    def reach_into(self, model: torch.nn.Module) -> None:
        """For layers that were made before: they hold the old function, or are of the old class."""
        for layer in model.modules():
            for old, new in self._swaps:
                if type(layer) is old and isinstance(new, type):
                    layer.__class__ = new
                    self._undo.callback(object.__setattr__, layer, "__class__", old)
                vars(layer).update(swapped := _swapped(vars(layer), old, new))
                if swapped:
                    self._undo.callback(_swap_in_layer, layer, new, old)


def _swap_in_layer(layer: torch.nn.Module, old: Any, new: Any) -> None:
    vars(layer).update(_swapped(vars(layer), old, new))


def _swap_in_code(old: Any, new: Any) -> None:
    for holder in _namespaces():
        for name, value in _swapped(vars(holder), old, new).items():
            setattr(holder, name, value)


def _swapped(names: Any, old: Any, new: Any) -> dict[str, Any]:
    found = {}
    for name, value in list(names.items()):
        if value is old:
            found[name] = new
        elif type(value) is staticmethod and value.__func__ is old:
            found[name] = staticmethod(new)
        elif type(value) in (MethodType, BuiltinMethodType) and value.__self__ is old and hasattr(new, value.__name__):
            found[name] = getattr(new, value.__name__)  # deform_conv = DeformConvFunction.apply
    return found


def _namespaces() -> Iterator[Any]:
    """The model's modules, and the classes that they define."""
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and (
            name == "__main__" or is_model_file(vars(module).get("__file__") or "<")
        ):
            yield module
            yield from [x for x in vars(module).values() if issubclass(type(x), type) and x.__module__ == name]
