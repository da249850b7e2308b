"""All that a pass can reach and change in Python: variables, attributes, and the items of containers."""

from __future__ import annotations

import functools
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, cast

import numpy as np
import torch

from ..diagnose.source_lines import is_model_file
from .obstacle import LoopObstacle
from .sequences import DynamicList

MISSING: Any = object()
"""In a variable that is not bound, and under a key that a dict lacks."""
ONLY_TENSORS = "keep what changes between passes in tensors of a fixed shape, in numbers, or in lists that only grow"


@dataclass(frozen=True)
class Slot:
    holder: Any = field(compare=False)
    """A cell, a dict or a list."""
    key: Any
    name: str = field(compare=False)
    identity: int

    def get(self) -> Any:
        return _contents(self.holder).get(self.key, MISSING)

    def set(self, value: Any) -> None:
        if not isinstance(self.holder, CellType):
            self.holder[self.key] = value
        elif value is not MISSING:
            self.holder.cell_contents = value
        elif _contents(self.holder):
            del self.holder.cell_contents


def variables_of(function: Any) -> dict[str, Slot]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: Slot(cell, None, name, id(cell)) for name, cell in cells}


class Snapshot:
    def __init__(self, function: Any) -> None:
        self._saved: dict[int, tuple[Any, str, dict[Any, Any]]] = {}
        pending = deque(self._reached_by(function))
        seen: dict[int, Any] = {}
        while pending:
            thing, name = pending.popleft()
            if id(thing) not in seen:
                seen[id(thing)] = thing
                pending += self._visit(thing, name)

    def _visit(self, thing: Any, name: str) -> list[tuple[Any, str]]:
        if isinstance(thing, (CellType, dict, list, set, deque, np.ndarray)):
            contents = self._save(thing, name)
            return [(value, _name(name, key)) for key, value in contents.items()]
        if isinstance(thing, tuple):
            return [(value, _name(name, key)) for key, value in enumerate(thing)]
        if isinstance(thing, FunctionType) and is_model_file(thing.__code__.co_filename):
            return self._reached_by(thing)
        if isinstance(thing, MethodType):
            return [(thing.__self__, name), (thing.__func__, name)]
        if isinstance(thing, functools.partial):
            return [(thing.func, name), (thing.args, name), (thing.keywords, name)]
        if isinstance(thing, Iterator) and name.isidentifier():
            raise LoopObstacle(f"it reads the iterator `{name}`, whose place cannot be followed", "index a tensor")
        return [(vars(thing), name)] if _is_the_models(cast(Any, type(thing))) and hasattr(thing, "__dict__") else []

    def _reached_by(self, function: Any) -> list[tuple[Any, str]]:
        self._save(function.__globals__, "")
        named = [(function.__globals__.get(each), each) for each in sorted(_names_in(function.__code__))]
        return [*((slot.holder, slot.name) for slot in variables_of(function).values()), *named]

    def _save(self, holder: Any, name: str) -> dict[Any, Any]:
        return self._saved.setdefault(id(holder), (holder, name, _contents(holder)))[2]

    def slots(self) -> Iterator[tuple[Slot, Any]]:
        """Each with the value that it had."""
        for identity, (holder, name, contents) in self._saved.items():
            yield from ((Slot(holder, key, _name(name, key), identity), value) for key, value in contents.items())

    def changes(self) -> Iterator[tuple[Slot, Any, Any]]:
        """Each slot that holds something else now, with what it held and holds. A list that grew is one value."""
        grown, replaced = {}, []
        for identity, (holder, name, before) in self._saved.items():
            now = _contents(holder)
            if _same(before, now):
                continue
            if isinstance(holder, list) and len(now) > len(before):
                grown[identity] = name
            elif isinstance(holder, (set, deque, np.ndarray, DynamicList)) or (
                isinstance(holder, list) and len(now) < len(before)
            ):
                raise LoopObstacle(f"each pass changes the {type(holder).__name__} `{name}`", ONLY_TENSORS)
            else:
                for key in dict.fromkeys([*before, *now]):
                    if (old := before.get(key, MISSING)) is not (new := now.get(key, MISSING)):
                        replaced.append((Slot(holder, key, _name(name, key), identity), old, new))
        held = [(slot, value) for slot, value in self.slots() if id(value) in grown] if grown else []
        for identity in grown.keys() - {id(value) for _, value in held}:
            raise LoopObstacle(f"the list `{grown[identity]}` grows inside a tuple", "keep it in a variable")
        yield from ((slot, value, DynamicList(_contents(value).values())) for slot, value in held)
        yield from replaced

    def restore(self) -> None:
        for holder, _, before in self._saved.values():
            if not _same(before, _contents(holder)):
                _write(holder, before)


def _contents(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, CellType):
        try:
            return {None: holder.cell_contents}
        except ValueError:
            return {}
    if isinstance(holder, np.ndarray):
        return {holder.tobytes(): None}
    if isinstance(holder, set):
        return dict.fromkeys(holder)
    if isinstance(holder, dict):
        return dict(holder.items())
    return dict(enumerate(holder.parts if isinstance(holder, DynamicList) else holder))


def _write(holder: Any, contents: dict[Any, Any]) -> None:
    if isinstance(holder, CellType):
        Slot(holder, None, "", id(holder)).set(contents.get(None, MISSING))
    elif isinstance(holder, np.ndarray):
        holder[...] = np.frombuffer(next(iter(contents)), holder.dtype).reshape(holder.shape)
    elif isinstance(holder, DynamicList):
        holder.parts = list(contents.values())
    elif isinstance(holder, (list, deque)):
        holder.clear()
        holder.extend(contents.values())
    else:
        holder.clear()
        holder.update(contents)


def _same(before: dict[Any, Any], now: dict[Any, Any]) -> bool:
    return len(before) == len(now) and all(now.get(key, MISSING) is value for key, value in before.items())


def _name(holder: str, key: Any) -> str:
    if isinstance(key, str):
        return f"{holder}.{key}".lstrip(".")
    return f"{holder}[{key}]" if isinstance(key, int) else holder


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))


@functools.cache
def _is_the_models(kind: type) -> bool:
    if issubclass(kind, (torch.Tensor, type, ModuleType)):
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return issubclass(kind, (torch.nn.Module, SimpleNamespace)) or (file is not None and is_model_file(file))
