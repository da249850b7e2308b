"""Takes a value of the model's state apart into its tensors and numbers, and the layout that holds them."""

from __future__ import annotations

import copy
import enum
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MemberDescriptorType
from typing import Any, get_args

import numpy as np
import torch

from ...config.inputs_section import DType
from ..model.holders import ABSENT
from ..model.reachable import is_dense, is_record

_ATOMS = (type(None), bool, str, bytes, enum.Enum, torch.dtype, torch.device)
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Leaf:
    """A tensor, or with no rank a Python number."""

    name: str
    dtype: str = field(compare=False)
    rank: int | None = None
    kind: str = field(init=False)
    """One for all floats, since the checks also run the model in float64."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", "float" if "float" in self.dtype else self.dtype)


@dataclass(frozen=True)
class Constant:
    key: Any
    value: Any = field(compare=False)
    is_plain: bool = field(default=True, compare=False)
    """False for what is neither taken apart nor a mere value, such as a module or a NumPy array."""


@dataclass(frozen=True)
class Branch:
    kind: type
    keys: tuple[Any, ...]
    children: tuple[Layout, ...]
    like: Any = field(compare=False)
    """A container of the same kind, for what its contents do not tell: a deque's `maxlen`, say."""


Layout = Leaf | Constant | Branch
Leaves = dict[Leaf, Any]


def take_apart(value: Any, name: str, leaves: Leaves, depth: int = 0) -> Layout:
    """Adds its tensors and numbers to `leaves`."""
    if isinstance(value, (torch.SymBool, np.bool_)):
        value = bool(value)
    if leaf := _as_leaf(value, name):
        leaves[leaf] = value.item() if isinstance(value, np.number) else value
        return leaf
    if value is ABSENT or isinstance(value, _ATOMS):
        return Constant((type(value), value), value)
    if type(value) in (set, frozenset) and all(isinstance(each, (*_ATOMS, int)) for each in value):
        return Constant(frozenset(value), copy.copy(value))
    if depth > _MAX_DEPTH or (parts := _parts(value)) is None:
        return Constant(value.tobytes() if isinstance(value, np.ndarray) else id(value), value, is_plain=False)
    children = [take_apart(part, f"{name}.{key}", leaves, depth + 1) for key, part in parts.items()]
    return Branch(type(value), tuple(parts), tuple(children), value)


def put_together(layout: Layout, value_of: Callable[[Leaf], Any]) -> Any:
    """With containers of its own, which a call may change."""
    if isinstance(layout, Leaf):
        return value_of(layout)
    if isinstance(layout, Constant):
        return layout.value.copy() if isinstance(layout.value, (set, np.ndarray)) else layout.value
    parts = [put_together(child, value_of) for child in layout.children]
    if issubclass(layout.kind, tuple):
        # A torch.Size takes only plain numbers.
        kind: Any = tuple if layout.kind is torch.Size else layout.kind
        return kind(*parts) if hasattr(kind, "_fields") else kind(parts)
    made = copy.copy(layout.like)
    if isinstance(made, (list, deque)):
        made.clear()
        made.extend(parts)
    elif isinstance(made, dict):
        plain: Any = OrderedDict if isinstance(made, OrderedDict) else dict
        plain.clear(made)
        for key, part in zip(layout.keys, parts, strict=True):
            plain.__setitem__(made, key, part)
    else:
        getattr(made, "__dict__", {}).clear()
        for key, part in zip(layout.keys, parts, strict=True):
            object.__setattr__(made, key, part)
    return made


def copied(value: Any) -> Any:
    leaves: Leaves = {}
    layout = take_apart(value, "", leaves)
    return put_together(layout, lambda leaf: leaves[leaf] if leaf.rank is None else leaves[leaf].clone())


def nodes_of(layout: Layout) -> Iterator[Layout]:
    yield layout
    for child in layout.children if isinstance(layout, Branch) else ():
        yield from nodes_of(child)


def _as_leaf(value: Any, name: str) -> Leaf | None:
    if isinstance(value, torch.Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        return Leaf(name, dtype, value.ndim) if dtype in get_args(DType) and is_dense(value) else None
    if isinstance(value, (int, np.integer, torch.SymInt)) and not isinstance(value, _ATOMS):
        return Leaf(name, "int64")
    return Leaf(name, "float32") if isinstance(value, (float, np.floating, torch.SymFloat)) else None


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, (list, tuple, deque)):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(dict.items(value)) if all(isinstance(key, (str, int)) for key in dict.keys(value)) else None
    if isinstance(value, (torch.nn.Module, torch.Tensor, type)) or not is_record(type(value)):
        return None
    members = (each for base in type(value).__mro__ if "__slots__" in vars(base) for each in vars(base).items())
    slots = [key for key, member in members if type(member) is MemberDescriptorType and hasattr(value, key)]
    return {**{key: getattr(value, key) for key in slots}, **getattr(value, "__dict__", {})}
