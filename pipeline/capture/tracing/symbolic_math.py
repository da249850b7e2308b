"""The functions of `math` and NumPy on a symbolic number, from the few that PyTorch has."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from .. import torch_compat
from ..sizes.formula import FACTOR_OF_LOG2

SYMBOLS = (torch.SymInt, torch.SymFloat)
PRIMITIVES = ("sqrt", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")


def _primitive(name: str, value: Any) -> Any:
    if not isinstance(value, SYMBOLS):
        return getattr(math, name)(value)
    return torch_compat.apply_symbolic_math(name, torch.sym_float(value))


def _logarithm(name: str, value: Any) -> Any:
    return (
        _primitive("log2", value) * FACTOR_OF_LOG2[name] if isinstance(value, SYMBOLS) else getattr(math, name)(value)
    )


def _log(value: Any, base: Any = None) -> Any:
    return _logarithm("log", value) if base is None else _logarithm("log", value) / _logarithm("log", base)


def _power(base: float, exponent: Any) -> Any:
    return base ** torch.sym_float(exponent)


MATH: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_primitive, name) for name in PRIMITIVES},
    "log": _log,
    "log10": functools.partial(_logarithm, "log10"),
    "log1p": lambda value: _log(value + 1),
    "exp": functools.partial(_power, math.e),
    "exp2": functools.partial(_power, 2.0),
    "fabs": lambda value: abs(torch.sym_float(value)),
    "hypot": lambda *sides: _primitive("sqrt", sum(side * side for side in sides)),
    "isqrt": lambda value: torch.sym_int(_primitive("sqrt", value)),
    "radians": lambda value: value * (math.pi / 180),
    "degrees": lambda value: value * (180 / math.pi),
}


def _rounding(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """NumPy's keep a float a float."""
    return lambda value: value if isinstance(value, torch.SymInt) else torch.sym_float(function(value))


_UFUNCS: dict[str, Callable[..., Any]] = {
    **MATH,
    **{f"arc{name}": MATH[f"a{name}"] for name in ("sin", "cos", "tan")},
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "trunc": _rounding(math.trunc),
    "rint": _rounding(round),
    "absolute": abs,
    "negative": operator.neg,
    "square": lambda value: value * value,
    "maximum": torch.sym_max,
    "minimum": torch.sym_min,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def _frozen(value: Any) -> Any:
    """Leaves a guard, as any other use of a size as a plain number does."""
    if isinstance(value, SYMBOLS):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    return value


def _array_ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    numbers = [x.item() if isinstance(x, (np.generic, np.ndarray)) and not x.ndim else x for x in inputs]
    are_scalars = all(isinstance(number, (int, float, *SYMBOLS)) for number in numbers)
    if method == "__call__" and ufunc.__name__ in _UFUNCS and are_scalars and not options:
        return _UFUNCS[ufunc.__name__](*numbers)
    return getattr(ufunc, method)(*map(_frozen, inputs), **options)


def _astype(value: Any, dtype: Any) -> Any:
    kind = np.dtype(getattr(dtype, "builtin", dtype))
    if kind in (np.int32, np.int64):
        return torch.sym_int(value)
    return torch.sym_float(value) if kind == np.float64 else kind.type(_frozen(value))


def _round(value: Any, decimals: int = 0, out: None = None) -> Any:
    return np.round(_frozen(value), decimals) if decimals else _UFUNCS["rint"](value)


def _clip(value: Any, low: Any, high: Any, out: None = None) -> Any:
    value = value if low is None else np.maximum(value, low)
    return value if high is None else np.minimum(value, high)


_SCALAR_METHODS: dict[str, Any] = {
    "__array_ufunc__": _array_ufunc,
    "astype": _astype,
    "round": _round,
    "clip": _clip,
    "item": lambda value: value,
}


@contextmanager
def sizes_in_numpy() -> Iterator[None]:
    """Inside, a symbolic number passes for one of NumPy's scalars."""
    with ExitStack() as stack:
        for kind in SYMBOLS:
            stack.enter_context(patch.multiple(kind, create=True, **_SCALAR_METHODS))
        yield
