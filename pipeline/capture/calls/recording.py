"""Watches the calls that a program makes of a module."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import libraries
from ..model.output_names import dotted
from ..model.outputs import tensors_of
from .parts import Parts, by_name, is_plain, parts_of

_KEPT_CALLS, _KEPT_BYTES = 256, 512 << 20
"""Of later calls only the shapes are kept."""


@dataclass
class Call:
    parts: Parts
    arguments: dict[str, Any]
    results: dict[str, torch.Tensor] = field(default_factory=dict)
    fed_by: dict[str, str] = field(default_factory=dict)
    """For each tensor that the call before returned, its path in that result."""
    changed: list[str] = field(default_factory=list)
    """The arguments' tensors that the call changed or added, and did not return."""
    passed_on: list[str] = field(default_factory=list)
    """The results that are arguments, as they came."""
    has_values: bool = True


class Recording:
    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self.calls: dict[str, list[Call]] = {}
        """By method."""
        self._last: dict[str, dict[str, torch.Tensor]] = {}
        self._is_inside, self._bytes = False, 0

    def public_methods(self) -> list[str]:
        own = [kind for kind in type(self.module).__mro__ if not kind.__module__.startswith("torch.")]
        names = (name for kind in own for name, value in vars(kind).items() if inspect.isfunction(value))
        return [name for name in dict.fromkeys(names) if name[0] != "_" and not hasattr(torch.nn.Module, name)]

    @contextmanager
    def watching(self, names: list[str]) -> Iterator[None]:
        """A call that one of them makes of another is not the program's."""
        watched = {name: self._watched(name, getattr(self.module, name)) for name in names}
        own = {name: vars(self.module)[name] for name in names if name in vars(self.module)}
        vars(self.module).update(watched)
        try:
            yield
        finally:
            for name in names:
                vars(self.module).pop(name, None)
            vars(self.module).update(own)

    def _watched(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._is_inside:
                return method(*args, **kwargs)
            self._is_inside = True
            try:
                return self._record(name, method, args, kwargs)
            finally:
                self._is_inside = False

        return watched

    def _record(self, name: str, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = by_name(method, args, kwargs)
        usual = libraries.usual_call(self.module, given)
        live = parts_of(usual.arguments)
        has_values = len(self.calls.get(name, ())) < _KEPT_CALLS and self._bytes < _KEPT_BYTES
        constants = {path: copy.deepcopy(x) if is_plain(x) else x for path, x in live.constants.items()}
        call = Call(Parts(self._copies(live.tensors, has_values), constants, live.types), {}, has_values=has_values)
        call.fed_by = _origins(live.tensors, self._last.get(name, {}))
        dropped = given.keys() - usual.arguments.keys()
        result = method(*args, **{key: value for key, value in kwargs.items() if key not in dropped})
        results = {dotted(path): tensor for path, tensor in tensors_of(result).items()}
        if live.tensors and results:
            places = {id(tensor): path for path, tensor in live.tensors.items()}
            echoes = {path: places[id(tensor)] for path, tensor in results.items() if id(tensor) in places}
            call.passed_on = [
                p for p, own in echoes.items() if not has_values or _is_same(call.parts.tensors[own], results[p])
            ]
            call.results = self._copies(results, has_values)
            self._last[name] = {path: tensor for path, tensor in results.items() if path not in call.passed_on}
            if has_values:
                call.arguments, call.changed = usual.arguments, _changed(call.parts, parts_of(usual.arguments), results)
            self.calls.setdefault(name, []).append(call)
        return usual.finish(result)

    def _copies(self, tensors: dict[str, torch.Tensor], with_values: bool) -> dict[str, torch.Tensor]:
        self._bytes += sum(tensor.nbytes for tensor in tensors.values()) if with_values else 0
        return {path: x.detach().to("cpu" if with_values else "meta", copy=True) for path, x in tensors.items()}


def _origins(tensors: dict[str, torch.Tensor], earlier: dict[str, torch.Tensor]) -> dict[str, str]:
    """The very tensor, or a copy whose values are no coincidence."""
    places = {id(tensor): path for path, tensor in earlier.items()}
    found = {}
    for path, tensor in tensors.items():
        if id(tensor) in places:
            found[path] = places[id(tensor)]
        elif tensor.is_floating_point() and tensor.numel() > 1 and tensor.min() < tensor.max():
            found.update((path, place) for place, other in earlier.items() if _is_same(tensor, other))
    return found


def _changed(before: Parts, after: Parts, results: dict[str, torch.Tensor]) -> list[str]:
    returned = {id(tensor) for tensor in results.values()}
    return [
        path
        for path, tensor in after.tensors.items()
        if id(tensor) not in returned and (path not in before.tensors or not _is_same(before.tensors[path], tensor))
    ]


def _is_same(one: torch.Tensor, other: torch.Tensor) -> bool:
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    return bool(torch.isclose(one, other.to(one.device), 0, 0, equal_nan=True).all())
