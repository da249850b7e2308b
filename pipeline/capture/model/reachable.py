"""Finds all that a model's code can write to: through its attributes, classes, closures and globals."""

from __future__ import annotations

import dis
import functools
import inspect
import random
import sys
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from ...config.code_files import installed_path
from ..diagnose.source_lines import is_model_file
from ..torch_compat import BUFFERS, PARAMETERS, SUBMODULES
from .holders import (
    ArrayValues,
    ClassAttributes,
    Entries,
    Holder,
    Items,
    Members,
    TensorValues,
    attribute,
    item,
    name_of_attribute,
    name_of_item,
)

_SETTLED_BY_FIRST_CALL = ("MultiScaleRoIAlign",)
"""These infer their settings once and keep them at every later size, so a deployed one has always been called."""
_PLAIN_RECORDS = ("types", "argparse", "collections", "weakref", "_weakrefset")
"""The standard modules whose objects keep nothing outside their attributes. A logger or a file cannot be rewound."""
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_MAX_DEPTH = 12
"""Steps from the nearest module."""

Found = Iterator[tuple[str, Any]]


class Reachable:
    def __init__(self, model: torch.nn.Module, method: str) -> None:
        self.holders: list[Holder] = []
        self.settles_on_first_call = False
        self.has_iterators = False
        """They move on with each call, and can be neither read nor rewound."""
        self.has_generators = False
        """Of random numbers."""
        self._entries = {"forward", "__call__", method}
        self._globals: set[tuple[int, str]] = set()
        seen: dict[int, Any] = {}
        pending = deque((path, module, 0) for path, module in model.named_modules())
        while pending:
            name, value, depth = pending.popleft()
            if id(value) not in seen and depth <= _MAX_DEPTH:
                seen[id(value)] = value
                inside = self._visit(name, value)
                pending += ((key, each, depth + 1) for key, each in inside if type(each) not in _ATOMS)

    def _visit(self, name: str, value: Any) -> Found:
        kind = type(value)  # `isinstance` would ask a proxy for its `__class__`, and wake it
        if issubclass(kind, torch.Tensor):
            if kind in (torch.Tensor, torch.nn.Parameter) and is_dense(value):
                self.holders.append(TensorValues(name, value))
        elif issubclass(kind, np.ndarray):
            if kind is np.ndarray and value.flags.writeable:
                self.holders.append(ArrayValues(name, value))
        elif issubclass(kind, type):
            yield from self._in_class(value)
        elif kind is FunctionType:
            yield from self._in_function(value)
        elif kind is MethodType:
            yield from ((name, value.__self__), (name, value.__func__))
        elif kind in (staticmethod, classmethod, property):
            yield name, value.fget if kind is property else value.__func__
        elif kind is functools.partial:
            yield from ((name, each) for each in (value.func, value.args, value.keywords))
        elif not issubclass(kind, ModuleType):
            self.has_iterators |= issubclass(kind, Iterator)
            self.has_generators |= issubclass(kind, _GENERATORS)
            yield from self._in_container(name, value)
            yield from self._in_object(name, value)

    def _in_container(self, name: str, value: Any) -> Found:
        kind = type(value)
        if issubclass(kind, dict):
            self.holders.append(Entries(name, value))
            yield from ((name_of_item(name, key), each) for key, each in dict.items(value) if type(each) not in _ATOMS)
        elif issubclass(kind, set):
            self.holders.append(Members(name, value))
        elif issubclass(kind, (list, deque, tuple)):
            if not issubclass(kind, tuple):
                self.holders.append(Items(name, value))
            yield from (
                (name_of_item(name, index), each) for index, each in enumerate(value) if type(each) not in _ATOMS
            )

    def _in_object(self, name: str, value: Any) -> Found:
        kind = type(value)
        is_module = issubclass(kind, torch.nn.Module)
        if not (is_module or is_record(kind)):
            return
        if any(base.__name__ in _SETTLED_BY_FIRST_CALL for base in kind.__mro__):
            self.settles_on_first_call = True
            return
        for base in filter(_is_model_class, kind.__mro__):
            yield base.__name__, base
            members = vars(base).items() if "__slots__" in vars(base) else ()
            for key in [key for key, member in members if type(member) is MemberDescriptorType]:
                yield from self._held(attribute(name_of_attribute(name, key), value, key))
        if not kind.__dictoffset__:
            return
        attributes = vars(value)
        self.holders.append(Entries(name, attributes, name_of_attribute))
        for key, each in list(attributes.items()):
            if is_module and key in (PARAMETERS, BUFFERS, SUBMODULES):
                if isinstance(each, dict):  # TorchScript has views of its own
                    self.holders.append(Entries(name, each, name_of_attribute))
                yield from ((name_of_attribute(name, inner), member) for inner, member in each.items())
            else:
                yield name_of_attribute(name, key), each
        if is_module:
            # A lazy layer becomes a plain one on its first call.
            self.holders.append(attribute(name_of_attribute(name, "__class__"), value, "__class__"))

    def _in_class(self, kind: type) -> Found:
        if not _is_model_class(kind):
            return
        self.holders.append(ClassAttributes(kind.__name__, kind))
        # The methods of a library's base classes load, save and train, and lead to the whole library.
        runs = not self._entries.isdisjoint(vars(kind)) or not installed_path(_file_of(kind))
        for key, value in list(vars(kind).items()):
            is_code = type(value) in (FunctionType, staticmethod, classmethod, property)
            if (runs and key != "__init__") if is_code else not key.startswith("__"):
                yield f"{kind.__name__}.{key}", value

    def _in_function(self, function: FunctionType) -> Found:
        code, name = function.__code__, function.__name__
        if not is_model_file(code.co_filename):
            yield name, vars(function).get("__wrapped__")
            return
        self.holders.append(Entries(name, vars(function), name_of_attribute))
        yield from ((name_of_attribute(name, key), value) for key, value in vars(function).items())
        for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            yield from self._held(attribute(key, cell, "cell_contents"))
        positions = reversed(code.co_varnames[: code.co_argcount])
        yield from zip(positions, reversed(function.__defaults__ or ()), strict=False)
        yield from (function.__kwdefaults__ or {}).items()
        yield from self._in_globals(function.__globals__, code, set())

    def _in_globals(self, namespace: dict[str, Any], code: CodeType, visited: set[int]) -> Found:
        """Only those that the code names: the rest of a file may be a data set, or belong to its caller."""
        visited.add(id(namespace))
        for key, is_assigned in _names_in(code):
            value = namespace.get(key)
            if (is_assigned or key in namespace) and (id(namespace), key) not in self._globals:
                self._globals.add((id(namespace), key))
                yield from self._held(item(key, namespace, key))
            is_model_module = type(value) is ModuleType and is_model_file(vars(value).get("__file__") or "<built in>")
            if is_model_module and id(vars(value)) not in visited:
                yield from self._in_globals(vars(value), code, visited)

    def _held(self, holder: Holder) -> Found:
        self.holders.append(holder)
        yield holder.name, holder.read()


def _names_in(code: CodeType) -> Iterator[tuple[str, bool]]:
    """The globals and attributes that it mentions, each with whether it may be a global that is assigned."""
    assigns = dis.opmap["STORE_GLOBAL"] in code.co_code[::2]
    yield from ((name, assigns) for name in code.co_names)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _file_of(kind: type) -> str:
    """Empty for a class whose file was run without being imported."""
    home = sys.modules.get(kind.__module__)
    return "" if home is None else vars(home).get("__file__") or "<built in>"


def _is_model_class(kind: type) -> bool:
    return is_model_file(_file_of(kind))


def is_record(kind: type) -> bool:
    """Whether all that its objects keep is in their attributes."""
    return _is_model_class(kind) or kind.__module__ in _PLAIN_RECORDS


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)
