"""Modules that import as empty. Any name can be taken from one, and none can be used."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from .kernel import NoStandIn


def _is_special(name: str) -> bool:
    """Python and its tools look for such names on every module and class."""
    return name.startswith("__") and name.endswith("__")


class _Absent(type):
    """A class, so that the model can subclass it and name it in an annotation."""

    def __getattr__(cls, name: str) -> Any:
        if _is_special(name):
            raise AttributeError(name)
        return _absent(f"{cls.__dict__.get('_absent', cls.__name__)}.{name}")

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NoStandIn(f"{cls._absent} is used here, but its module is an empty stub")

    def __bool__(cls) -> bool:
        cls()


def _absent(name: str) -> _Absent:
    return _Absent(name.rpartition(".")[2], (), {"_absent": name})


class Stub(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if _is_special(name):
            raise AttributeError(name)
        loader: Any = self.__loader__
        path = f"{self.__name__}.{name}"
        return importlib.import_module(path) if loader.is_module(path) else _absent(path)


class StubLoader(Loader):
    def __init__(self, fill: Callable[[ModuleType], None], is_module: Callable[[str], bool]) -> None:
        """`is_module` tells the names below a stub that are modules with something in them, or lead to one."""
        self._fill, self.is_module = fill, is_module

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Stub(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        self._fill(module)
