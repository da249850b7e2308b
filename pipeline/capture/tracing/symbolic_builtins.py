"""Stand-ins for `int`, `float`, `len` and `math` that let a size stay a symbol, where Python would freeze it."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch

from .symbolic_math import MATH, SYMBOLS

Namespace = dict[str, Any]


class _NumberType(type):
    """Passes for the built-in type in `isinstance` and `==`, and converts a symbol without reading its value."""

    builtin: type
    symbol: type
    convert: Callable[[Any], Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            value = args[0].item() if isinstance(args[0], torch.Tensor) else args[0]
            if isinstance(value, torch.SymBool):
                value = torch.sym_ite(value, 1, 0)
            return cls.convert(value) if isinstance(value, SYMBOLS) else cls.builtin(value)
        return cls.builtin(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, (cls.builtin, cls.symbol))

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.builtin)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.builtin or other is cls.symbol

    def __hash__(cls) -> int:
        return hash(cls.builtin)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.builtin, name)


def length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else len(value)


def _symbolic(name: str) -> Callable[..., Any]:
    plain = getattr(math, name)

    def function(*args: Any) -> Any:
        numbers = [arg.item() if isinstance(arg, torch.Tensor) else arg for arg in args]
        return MATH[name](*numbers) if any(isinstance(number, SYMBOLS) for number in numbers) else plain(*numbers)

    return function


_BUILTINS = {
    "int": _NumberType("int", (), {"builtin": int, "symbol": torch.SymInt, "convert": torch.sym_int}),
    "float": _NumberType("float", (), {"builtin": float, "symbol": torch.SymFloat, "convert": torch.sym_float}),
    "len": length,
}
_MATH = {name: _symbolic(name) for name in MATH if hasattr(math, name)}


def _extreme(plain: Callable[..., Any], reduction: Callable[[torch.Tensor], Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        is_vector = len(args) == 1 and not kwargs and isinstance(args[0], torch.Tensor) and args[0].dim() == 1
        return reduction(args[0]) if is_vector else plain(*args, **kwargs)

    return extreme


def extremes_of_tensors() -> Any:
    """A context in which `max(lengths)` is one reduction, and not a loop with a branch for each element."""
    return patch.multiple(builtins, max=_extreme(max, torch.max), min=_extreme(min, torch.min))


def plain_lower_limits(never_negative: Callable[[torch.SymInt], bool]) -> Any:
    """A context in which `max(size, 0)` is the size, where that is proved.

    Padding as TensorFlow does adds `max(wanted - size, 0)` to a size. Unless the size cancels, its expression triples
    with each such layer, and PyTorch takes minutes over a deep network.
    """
    plain = max

    def limited(*args: Any, **kwargs: Any) -> Any:
        for size, limit in (args, args[::-1]) if len(args) == 2 and not kwargs else ():
            if isinstance(size, torch.SymInt) and type(limit) is int and limit == 0 and never_negative(size):
                return size
        return plain(*args, **kwargs)

    return patch.object(builtins, "max", limited)


@contextmanager
def symbolic_builtins(namespaces: Iterable[Namespace]) -> Iterator[None]:
    """Shadow the names in these modules' globals. Code such as `dtype=int` then fails, so this is a second try."""
    with ExitStack() as stack:
        by_original = {id(getattr(math, name)): function for name, function in _MATH.items()}
        for namespace in namespaces:
            imported = {key: by_original[id(value)] for key, value in namespace.items() if id(value) in by_original}
            stack.callback(namespace.update, {key: namespace[key] for key in imported})
            namespace.update(imported)
            for name in _BUILTINS.keys() - namespace.keys():
                namespace[name] = _BUILTINS[name]
                stack.callback(namespace.pop, name, None)
        if namespaces:
            for name, function in _MATH.items():
                stack.enter_context(patch.object(math, name, function))
        yield
