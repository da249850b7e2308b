"""Replaces attributes for the length of a trace."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any
from unittest.mock import patch

from ..diagnose.source_lines import is_model_file


@dataclass(frozen=True)
class InPlace:
    """A stand-in that takes over the function object itself, for one that models keep in partials and decorators."""

    stand_in: Callable[..., Any]


def apply_patch(stack: ExitStack, target: str, wrap: Callable[[Any], Any], on_call: Callable[[], None]) -> None:
    """Patch `module:attribute.path` if the model has imported that module, along with `from module import` aliases.

    Raises AttributeError if the module has no such attribute.
    """
    module_name, path = target.split(":")
    if module_name not in sys.modules:
        return
    *parents, name = path.split(".")
    owner = functools.reduce(getattr, parents, sys.modules[module_name])
    original = getattr(owner, name)
    stand_in = wrap(original)
    if isinstance(stand_in, InPlace):
        _redirect(stack, original, _noticed(stand_in.stand_in, on_call))
        return
    if isinstance(stand_in, FunctionType):
        stand_in = _noticed(stand_in, on_call)
    is_static = isinstance(vars(owner).get(name), staticmethod) and not isinstance(stand_in, staticmethod)
    stack.enter_context(patch.object(owner, name, staticmethod(stand_in) if is_static else stand_in))
    if isinstance(owner, ModuleType) and callable(original):
        for module in _model_modules(len(sys.modules)):
            for alias in [key for key, value in vars(module).items() if value is original]:
                stack.enter_context(patch.object(module, alias, stand_in))


def _redirect(stack: ExitStack, function: FunctionType, stand_in: Callable[..., Any]) -> None:
    def relay(*args: Any, _stand_in: Callable[..., Any] = stand_in, **kwargs: Any) -> Any:
        return _stand_in(*args, **kwargs)

    for part in ("__code__", "__defaults__", "__kwdefaults__"):
        stack.callback(setattr, function, part, getattr(function, part))
        setattr(function, part, getattr(relay, part))


def _noticed(function: Callable[..., Any], on_call: Callable[[], None]) -> Callable[..., Any]:
    @functools.wraps(function)
    def noticed(*args: Any, **kwargs: Any) -> Any:
        on_call()
        return function(*args, **kwargs)

    return noticed


@functools.lru_cache(maxsize=1)
def _model_modules(_imported: int) -> list[ModuleType]:
    modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    return [module for module in modules if is_model_file(vars(module).get("__file__") or "<built in>")]
