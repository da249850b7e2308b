"""Notices weights that a factory drew at random and never replaced."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .. import torch_compat

_DRAWS = re.compile(r"randn?(_like)?|normal|(\w+_)?(uniform|normal)_|orthogonal_|bernoulli_?|exponential_")
_OVERWRITES = ("copy_", "zero_", "fill_", "constant_", "__setitem__")
_TAKES_ONLY_THE_SHAPE = re.compile(r"\w+_like|new_\w+")


def _tensors(*values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, (list, tuple)):
            yield from (item for item in value if isinstance(item, torch.Tensor))
        elif isinstance(value, torch.Tensor):
            yield value


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    try:
        with torch_compat.without_function_modes():
            return tensor.untyped_storage() if type(tensor) in (torch.Tensor, torch.nn.Parameter) else None
    except RuntimeError:  # sparse and wrapped tensors have none
        return None


class RandomStart(TorchFunctionMode):
    """Follows random numbers from the call that drew them to the memory that they end up in.

    Watching for `load_state_dict` would miss loaders that assign tensors, and a new head on a pretrained trunk.
    """

    def __init__(self) -> None:
        super().__init__()
        self._random: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def parameters_of(self, model: torch.nn.Module) -> list[str]:
        return [name for name, parameter in model.named_parameters() if self._is_random(parameter)]

    def _is_random(self, tensor: torch.Tensor) -> bool:
        return (storage := _storage(tensor)) is not None and storage in self._random

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch_compat.is_torchscript_tracing():
            return result
        name, given = getattr(func, "__name__", ""), list(_tensors(*args, *(kwargs or {}).values()))
        if name in _OVERWRITES and given:
            written = given[0][args[1]] if name == "__setitem__" else given[0]
            if any(map(self._is_random, given[1:])):
                self._mark(given[0])
            elif (storage := _storage(given[0])) is not None and written.nbytes >= storage.nbytes():
                self._random.discard(storage)
        elif _DRAWS.fullmatch(name):
            self._mark(result)
        elif not _TAKES_ONLY_THE_SHAPE.fullmatch(name):
            sources = given[:1] if name in ("to", "type_as", "view_as", "reshape_as", "expand_as") else given
            if any(map(self._is_random, sources)):
                self._mark(result)
        return result

    def _mark(self, result: Any) -> None:
        self._random.update(storage for storage in map(_storage, _tensors(result)) if storage is not None)
