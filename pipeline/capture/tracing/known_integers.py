"""Follows the values of small integer tensors that were made from sizes, such as a pyramid's `spatial_shapes`.

To PyTorch, a number that is read back from a tensor is a new unknown. Here it is the size that was put in.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ...graph.arrays import Array
from .. import torch_compat

_MAX_ELEMENTS = 64
_TYPES = (torch.int64, torch.int32, torch.bool)
_INTEGERS = (int, torch.SymInt)
_PLACE_OF_DATA = {torch.tensor: 0, torch.as_tensor: 0, torch.asarray: 0, torch.scalar_tensor: 0, Tensor.new_tensor: 1}
_COPYING = frozenset({"to", "long", "int", "cpu", "clone", "detach", "contiguous", "as_tensor"})
_MOVING = frozenset(
    {"getitem", "select", "unbind", "split", "chunk", "stack", "cat", "flip", "t", "transpose", "permute"}
    | {"view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "repeat"}
)
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "eq", "ne", "lt", "le", "gt", "ge")},
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "rsub": lambda left, right: right - left,
}
_REDUCING: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": torch.sym_max,
    "min": torch.sym_min,
}
_READING: dict[Any, Callable[[Array], Any]] = {
    Tensor.tolist: lambda values: values.tolist(),
    Tensor.item: lambda values: values.item(),
    Tensor.__bool__: lambda values: bool(values.item()),
    Tensor.__int__: lambda values: int(values.item()),
    Tensor.__index__: lambda values: int(values.item()),
    Tensor.__float__: lambda values: float(values.item()),
}


class _Unknown(Exception):
    pass


class KnownIntegers:
    def __init__(self) -> None:
        self._known = WeakIdKeyDictionary()
        """For each tensor, an array of Python's and symbolic numbers, and the count of writes at which it held them."""

    def read(self, function: Any, args: Any) -> Any:
        """The answer of a function that hands a tensor's values to Python, or NotImplemented."""
        if function in _READING and self._knows(args[0]):
            return _READING[function](self._values(args[0]))
        return NotImplemented

    def note_call(self, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        results = result if isinstance(result, tuple) else (result,)
        if not results or not all(map(_can_follow, results)):
            return
        try:
            computed = self._compute(function, args, kwargs)
        except _Unknown:
            return
        for tensor, values in zip(results, computed if isinstance(result, tuple) else [computed], strict=True):
            values = np.asarray(values, object)
            # A cast between truth values and integers changes them.
            is_boolean = [isinstance(value, (bool, torch.SymBool)) for value in values.flat]
            if values.shape == tensor.shape and all(each == (tensor.dtype == torch.bool) for each in is_boolean):
                self._known[tensor] = values, torch_compat.count_of_writes(tensor)
                if values.size == 1 and tensor.dtype != torch.bool:
                    torch_compat.set_item(tensor, values.item())

    def _knows(self, tensor: Any) -> bool:
        return tensor in self._known and self._known[tensor][1] == torch_compat.count_of_writes(tensor)

    def _values(self, operand: Any) -> Array:
        if isinstance(operand, Tensor) and self._knows(operand):
            return np.asarray(self._known[operand][0])
        if isinstance(operand, _INTEGERS):
            return np.array(operand, object)
        if isinstance(operand, (list, tuple)) and operand:
            parts = [self._values(each) for each in operand]
            if len({part.shape for part in parts}) == 1:
                return np.stack(parts)
        raise _Unknown

    def _compute(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", "").removeprefix("__").removesuffix("__")
        if len(args) <= _PLACE_OF_DATA.get(function, 0):
            raise _Unknown
        if function in _PLACE_OF_DATA:
            return self._values(args[_PLACE_OF_DATA[function]])
        if name in _COPYING:
            return self._values(args[0])
        if name in _MOVING:
            return self._moved(function, args, kwargs)
        if name == "div" and kwargs == {"rounding_mode": "floor"}:
            name, kwargs = "floordiv", {}
        if name in _BINARY and len(args) == 2 and not kwargs:
            return np.frompyfunc(_BINARY[name], 2, 1)(*map(self._numbers, args))
        axes = [*args[1:], *kwargs.values()]
        if len(axes) > 1 or kwargs.keys() - {"dim"} or not all(type(axis) is int for axis in axes):
            raise _Unknown
        if name == "cumsum":
            return np.atleast_1d(self._numbers(args[0])).cumsum(axes[0])
        if name in _REDUCING and not (axes and name in ("max", "min")):
            values = np.atleast_1d(self._numbers(args[0]))
            return np.frompyfunc(_REDUCING[name], 2, 1).reduce(*((values, axes[0]) if axes else (values.ravel(),)))
        raise _Unknown

    def _numbers(self, operand: Any) -> Array:
        if isinstance(operand, Tensor) and operand.dtype == torch.bool:
            raise _Unknown
        return self._values(operand)

    def _moved(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The function itself shows where each element goes, when it is run on their positions."""
        others = torch_compat.tree_leaves((args[1:], kwargs))
        others += [end for each in others if isinstance(each, slice) for end in (each.start, each.stop, each.step)]
        if any(isinstance(each, (Tensor, torch.SymInt, torch.dtype)) for each in others):
            raise _Unknown
        elements: list[Any] = []

        def positions(tensor: Tensor) -> Tensor:
            values = self._values(tensor)
            elements.extend(values.flat)
            return torch.arange(len(elements) - values.size, len(elements)).reshape(values.shape)

        for tensor in torch_compat.tree_leaves(args[0]):
            self._values(tensor)
        with torch_compat.unobserved():
            moved = function(torch_compat.tree_map_only(Tensor, positions, args[0]), *args[1:], **kwargs)
            return torch_compat.tree_map_only(Tensor, lambda at: np.array(elements, object)[at.numpy()], moved)


def _can_follow(result: Any) -> bool:
    if not isinstance(result, Tensor) or result.dtype not in _TYPES or result.is_inference():
        return False
    return all(type(size) is int for size in result.shape) and 0 < result.numel() <= _MAX_ELEMENTS
