"""`model.replace`: the user's own function or class in place of one of the model's."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from ...config import Config
from ...config.base import nearest
from ...config.user_code import resolve, running
from ...errors import Diagnostic, InputError
from .rebinding import Rebinder


class Replacement:
    def __init__(self, target: str, source: str, config: Config) -> None:
        self.target, self.source, self._folder = target, source, config.folder
        self.module, _, self._path = target.rpartition(":")
        self._where = config.where("model", "replace", target)
        self._new: Any = None
        self.in_place: Any = None
        self.is_used = False

    def load(self) -> None:
        self._new = resolve(self.source, self._folder, self._where)
        if not callable(self._new):
            raise self._error(f"{self.source} is a {type(self._new).__name__}, not a function or a class")

    def find_module(self) -> ModuleType:
        """Imports it, if the model has not."""
        if self.module.endswith(".py"):
            top = resolve(f"{self.module}:__name__", self._folder, self._where)
            return sys.modules[top]
        with running(f"importing {self.module}", self._folder, self._where):
            try:
                return importlib.import_module(self.module)
            except ModuleNotFoundError as error:
                if not f"{self.module}.".startswith(f"{error.name}."):
                    raise
                meant = nearest(self.module, list(sys.modules), cutoff=0.8)
                stub = f"if it is an extension that is not built, add `stubs: [{self.module}]` under `model`"
                message = f"there is no module `{self.module}` to replace `{self._path}` in"
                raise self._error(message, f"did you mean `{meant}`?" if meant else stub) from None

    def apply(self, module: ModuleType, rebinder: Rebinder) -> None:
        if self._new is None or self.in_place is not None:
            return
        owner: Any = None
        old: Any = module
        for name in self._path.split("."):
            if not hasattr(old, name):
                meant = nearest(name, dir(old))
                advice = f"did you mean `{meant}`?" if meant else ""
                raise self._error(f"{self.module} has no `{self._path}` to replace", advice)
            owner, old = old, getattr(old, name)
        if not callable(old):
            raise self._error(f"{self.target} is a {type(old).__name__}, not a function or a class")
        self.in_place = self._noticed_class() if isinstance(self._new, type) else self._noticed(self._new, old)
        rebinder.rebind(owner, name, self.in_place)

    def note_layers(self, model: torch.nn.Module) -> None:
        self.is_used |= any(type(layer) is self.in_place for layer in model.modules())

    def never_used(self) -> Diagnostic:
        message = f"the model never uses {self.target}, so {self.source} took no part"
        return Diagnostic(message, self._where, help="name what the model really calls, or remove this line")

    def _noticed(self, function: Callable[..., Any], original: Any = None) -> Callable[..., Any]:
        own_code = getattr(inspect.unwrap(function), "__code__", None)

        @functools.wraps(function, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            # A replacement may hand some calls on, by a name that has been rebound too.
            if original is not None and sys._getframe(1).f_code is own_code:
                return original(*args, **kwargs)
            self.is_used = True
            return function(*args, **kwargs)

        return call

    def _noticed_class(self) -> type:
        """A subclass. Using a class is making one, or calling it as an autograd Function is called."""
        base = self._new
        members = {"__module__": base.__module__, "__qualname__": base.__qualname__}
        for name in ("__init__", "forward", *vars(base)):
            member = inspect.getattr_static(base, name, None)
            if isinstance(member, (staticmethod, classmethod)):
                members[name] = type(member)(self._noticed(member.__func__))
            elif name == "__init__" and inspect.isfunction(member):
                members[name] = self._noticed(member)
        if base.__init__ is object.__init__:
            members["__init__"] = self._noticed(lambda instance, *args, **kwargs: None)
        made: type = type(base)(base.__name__, (base,), members)
        return made

    def _error(self, message: str, advice: str = "") -> InputError:
        return InputError(Diagnostic(message, self._where, help=advice))
