"""The places in which a call can leave something, each able to tell what it holds and to hold that again."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

ABSENT = object()


@dataclass(eq=False)
class Holder(ABC):
    name: str

    @abstractmethod
    def read(self) -> Any:
        """A shallow copy: whatever is inside has a holder of its own."""

    @abstractmethod
    def write(self, contents: Any) -> None: ...

    @abstractmethod
    def holds(self, contents: Any) -> bool: ...

    def changes_since(self, contents: Any) -> list[Change]:
        """As narrow as they can be told, given that something has changed."""
        return [Change(self, contents)]

    def whole_number(self) -> int | None:
        """What it holds, if that could be a count."""
        return None

    def add(self, amount: int) -> None:
        self.write(self.read() + amount)


def _whole_number(value: Any) -> int | None:
    if isinstance(value, (torch.Tensor, np.ndarray, np.number)) and math.prod(value.shape) == 1:
        value = value.item()
    return int(value) if type(value) is int or (type(value) is float and value.is_integer()) else None


@dataclass(frozen=True)
class Change:
    holder: Holder
    before: Any

    def undo(self) -> None:
        self.holder.write(self.before)


@dataclass(eq=False)
class Variable(Holder):
    get: Callable[[], Any]
    put: Callable[[Any], None]
    drop: Callable[[], None]
    owner: Any
    key: Any

    def read(self) -> Any:
        try:
            return self.get()
        except (LookupError, AttributeError, ValueError):  # the last from a closure's empty cell
            return ABSENT

    def write(self, contents: Any) -> None:
        if not self.holds(contents):
            self.drop() if contents is ABSENT else self.put(contents)

    def holds(self, contents: Any) -> bool:
        return self.read() is contents

    def whole_number(self) -> int | None:
        return _whole_number(self.read())


def attribute(name: str, owner: Any, key: str) -> Variable:
    setter = type.__setattr__ if isinstance(owner, type) else object.__setattr__
    get, put, drop = (functools.partial(each, owner, key) for each in (_own_attribute, setter, delattr))
    return Variable(name, get, put, drop, owner, key)


def _own_attribute(owner: Any, key: str) -> Any:
    return vars(owner)[key] if isinstance(owner, type) else object.__getattribute__(owner, key)


def item(name: str, container: Any, key: Any) -> Variable:
    kind: Any = _plain_kind(container)
    # A defaultdict would add the key.
    get = (lambda: kind.get(container, key, ABSENT)) if isinstance(container, dict) else (lambda: container[key])
    put, drop = (functools.partial(each, container, key) for each in (kind.__setitem__, kind.__delitem__))
    return Variable(name, get, put, drop, container, key)


def _plain_kind(container: Any) -> type:
    """A subclass's own methods may refuse a change, or do more than make it."""
    return next((kind for kind in (OrderedDict, dict, list) if isinstance(container, kind)), type(container))


def name_of_attribute(owner: str, key: str) -> str:
    return f"{owner}.{key}" if owner else key


def name_of_item(container: str, key: Any) -> str:
    return f"{container}[{key!r}]" if type(key) in (str, int) else container


def _are_identical(live: Collection[Any], saved: Collection[Any]) -> bool:
    return len(live) == len(saved) and all(map(operator.is_, live, saved))


@dataclass(eq=False)
class Entries(Holder):
    """A dict of any kind, in its order."""

    live: Any
    name_of: Callable[[str, Any], str] = name_of_item

    def read(self) -> list[Any]:
        """Keys and values in turn: a key that is a symbolic size must not be compared."""
        kind: Any = _plain_kind(self.live)
        return list(itertools.chain.from_iterable(kind.items(self.live)))

    def write(self, contents: list[Any]) -> None:
        kind: Any = _plain_kind(self.live)
        kind.clear(self.live)
        for key, value in zip(contents[::2], contents[1::2], strict=True):
            kind.__setitem__(self.live, key, value)

    def holds(self, contents: list[Any]) -> bool:
        return _are_identical(self.read(), contents) if contents else not dict.__len__(self.live)

    def changes_since(self, contents: list[Any]) -> list[Change]:
        before = dict(zip(contents[::2], contents[1::2], strict=True))
        changes = [
            Change(item(self.name_of(self.name, key), self.live, key), before.get(key, ABSENT))
            for key in dict.fromkeys([*before, *self.read()[::2]])
        ]
        return [change for change in changes if not change.holder.holds(change.before)] or [Change(self, contents)]


@dataclass(eq=False)
class ClassAttributes(Holder):
    live: type

    def read(self) -> dict[str, Any]:
        """Python itself fills in some of the special ones on first use."""
        return {key: value for key, value in vars(self.live).items() if not key.startswith("__") or callable(value)}

    def write(self, contents: dict[str, Any]) -> None:
        for change in self.changes_since(contents):
            change.undo()

    def holds(self, contents: dict[str, Any]) -> bool:
        now = self.read()
        return len(now) == len(contents) and all(now.get(key, ABSENT) is value for key, value in contents.items())

    def changes_since(self, contents: dict[str, Any]) -> list[Change]:
        now = self.read()
        return [
            Change(attribute(f"{self.name}.{key}", self.live, key), contents.get(key, ABSENT))
            for key in contents | now
            if now.get(key, ABSENT) is not contents.get(key, ABSENT)
        ]


@dataclass(eq=False)
class Items(Holder):
    """A list or a deque."""

    live: Any

    def read(self) -> list[Any]:
        return list(self.live)

    def write(self, contents: list[Any]) -> None:
        kind: Any = _plain_kind(self.live)
        kind.clear(self.live)
        kind.extend(self.live, contents)

    def holds(self, contents: list[Any]) -> bool:
        return _are_identical(self.live, contents)

    def changes_since(self, contents: list[Any]) -> list[Change]:
        pairs = enumerate(zip(self.live, contents, strict=False))
        replaced = [index for index, (now, before) in pairs if now is not before]
        if len(self.live) != len(contents) or len(replaced) != 1:
            return [Change(self, contents)]
        return [Change(item(name_of_item(self.name, replaced[0]), self.live, replaced[0]), contents[replaced[0]])]


@dataclass(eq=False)
class Members(Holder):
    live: set[Any]

    def read(self) -> list[Any]:
        return list(self.live)

    def write(self, contents: list[Any]) -> None:
        set.clear(self.live)
        set.update(self.live, contents)

    def holds(self, contents: list[Any]) -> bool:
        return set(map(id, self.live)) == set(map(id, contents))


@dataclass(eq=False)
class ArrayValues(Holder):
    live: np.ndarray

    def read(self) -> np.ndarray:
        return self.live.copy()

    def write(self, contents: np.ndarray) -> None:
        self.live[...] = contents

    def holds(self, contents: np.ndarray) -> bool:
        return self.live.tobytes() == contents.tobytes()

    def whole_number(self) -> int | None:
        return _whole_number(self.live)


@dataclass(eq=False)
class TensorValues(Holder):
    """Its memory is compared, since PyTorch does not count a write through `.data` or NumPy."""

    live: torch.Tensor
    copied: bool = False
    """Without a copy, only `tensor.data = other` is seen and undone."""

    def read(self) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        alias = self.live.detach()
        if not self.copied:
            return alias, None, None
        memory = torch.empty(0, dtype=torch.uint8, device=alias.device).set_(alias.untyped_storage())
        return alias, memory, memory.clone()

    def write(self, contents: Any) -> None:
        alias, memory, saved = contents
        if not self.live.is_set_to(alias):
            self.live.data = alias
        if memory is not None:
            memory.copy_(saved)

    def holds(self, contents: Any) -> bool:
        alias, memory, saved = contents
        return self.live.is_set_to(alias) and (memory is None or _are_equal_bytes(memory, saved))

    def whole_number(self) -> int | None:
        return _whole_number(self.live) if self.copied else None

    def add(self, amount: int) -> None:
        self.live.data.add_(amount)


def _are_equal_bytes(left: torch.Tensor, right: torch.Tensor) -> bool:
    word = torch.int32 if len(left) and not len(left) % 4 else torch.uint8
    return torch.equal(left.view(word), right.view(word))
