"""Tensors that are made from Python numbers, some of which are dynamic sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import torch_compat
from ...lowering import Lowering

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_TYPED_CONSTRUCTORS = [f"{kind}Tensor" for kind in ("Float", "Double", "Half", "Long", "Int", "Short", "Byte", "Bool")]


def _plain(data: Any) -> Any:
    """Nested lists of Python's numbers, symbols and tensors."""
    if isinstance(data, (np.ndarray, np.generic)):
        return data.tolist()
    return [_plain(each) for each in data] if isinstance(data, (list, tuple)) else data


def _is_dynamic(data: Any) -> bool:
    if isinstance(data, (list, tuple)):
        return any(_is_dynamic(each) or (isinstance(each, Tensor) and torch_compat.is_traced(each)) for each in data)
    if isinstance(data, np.ndarray):
        return data.dtype == object and _is_dynamic(data.tolist())
    return isinstance(data, _SYMBOLS)


def _type_of(value: Any) -> torch.dtype:
    if isinstance(value, Tensor):
        return value.dtype
    if isinstance(value, (bool, torch.SymBool)):
        return torch.bool
    return torch.int64 if isinstance(value, (int, torch.SymInt)) else torch.get_default_dtype()


def _stacked(data: Any, dtype: torch.dtype) -> Tensor:
    if isinstance(data, list):
        return torch.stack([_stacked(each, dtype) for each in data])
    if isinstance(data, Tensor):
        return data.detach().reshape(()).to(dtype, copy=True)
    return torch.scalar_tensor(data, dtype=dtype)


def tensor(data: Any, dtype: torch.dtype | None = None, *placement: Any, **options: Any) -> Any:
    if not _is_dynamic(data):
        return NotImplemented
    data = _plain(data)
    if dtype is None:
        dtype = torch.bool
        for value in torch_compat.tree_leaves(data):
            dtype = torch.promote_types(dtype, _type_of(value))
    return _stacked(data, dtype)


def _asarray(obj: Any, **options: Any) -> Any:
    return tensor(obj, **options)


def _new_tensor(like: Tensor, data: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
    return tensor(data, dtype or like.dtype)


def _construct(dtype: torch.dtype, *args: Any) -> Any:
    """The old constructors read a list as values, and numbers or a `torch.Size` as a shape."""
    if not any(map(_is_dynamic, args)):
        return NotImplemented
    if isinstance(args[0], (list, tuple, np.ndarray)) and not isinstance(args[0], torch.Size):
        return torch.tensor(args[0], dtype=dtype)
    return torch.zeros(*args, dtype=dtype)


def _new(like: Tensor, *args: Any, **options: Any) -> Any:
    return _construct(like.dtype, *args)


class _TypedConstructor:
    """Stands for `torch.LongTensor` or one of its kin, whose calls no torch function mode sees."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        made = _construct(self.original.dtype, *args)
        return self.original(*args, **kwargs) if made is NotImplemented else made

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self.original)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.original

    def __hash__(self) -> int:
        return hash(self.original)

    def __or__(self, other: Any) -> Any:
        """The annotations of a function that `forward` defines are evaluated during the trace."""
        return self.original | other

    def __ror__(self, other: Any) -> Any:
        return other | self.original

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


def _type(x: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    return x.to(dtype.dtype) if isinstance(dtype, _TypedConstructor) else NotImplemented


def _from_numpy(original: Callable[[Any], Tensor]) -> Callable[[Any], Tensor]:
    return lambda array: torch.tensor(array) if _is_dynamic(array) else original(array)


def _untyped_constructor(original: Callable[..., Tensor]) -> Any:
    def new(kind: type, *args: Any, **kwargs: Any) -> Any:
        made = _construct(torch.get_default_dtype(), *args) if kind is Tensor else NotImplemented
        return original(kind, *args, **kwargs) if made is NotImplemented else made

    return staticmethod(new)


SIZE_TENSORS = Lowering(
    "size-tensors",
    """Keeps a size dynamic that is put into `as_tensor`, `new_tensor`, `LongTensor`, `Tensor` or their kin.

    PyTorch reads each as a plain number. Here the tensor is stacked from its elements.
    """,
    calls={
        torch.tensor: tensor,
        torch.as_tensor: tensor,
        torch.asarray: _asarray,
        Tensor.new_tensor: _new_tensor,
        Tensor.new: _new,
        Tensor.type: _type,
    },
    patches={
        "torch:Tensor.__new__": _untyped_constructor,
        "torch:from_numpy": _from_numpy,
        **{
            f"{home.__name__}:{name}": _TypedConstructor
            for home in (torch, torch.cuda)
            for name in _TYPED_CONSTRUCTORS
            if hasattr(home, name)
        },
    },
)
