"""Sequences whose length is a symbol. Whatever they cannot do with it as one, they do by reading it as a number.

That leaves a guard, like any other size that Python reads, so it is never wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import torch_compat
from .obstacle import LoopObstacle
from .turns import INTEGERS, Integer, expression


@dataclass(frozen=True, eq=False)
class Run:
    """Items that are made when they are asked for, as those of a range are."""

    count: Integer | None
    """None for the passes of a `while`."""
    at: Callable[[Integer], Any]

    def __len__(self) -> int:
        return int(self.count)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        return map(self.at, range(len(self)))

    def __bool__(self) -> bool:
        return self.count is None or bool(self.count > 0)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.reversed() if index == slice(None, None, -1) else list(self)[index]
        index = index + self.count if index < 0 else index
        return self.at(index) if torch_compat.depends_on_values(index) or 0 <= index < self.count else [][0]

    def reversed(self) -> Run:
        last = self.count - 1  # type: ignore[operator]
        return Run(self.count, lambda index: self.at(last - index))


@dataclass(frozen=True, eq=False)
class Rows:
    """Items of one shape, stacked. Items that are tuples or dicts of tensors are stacked tensor by tensor."""

    stacked: Any

    @property
    def count(self) -> Integer:
        return torch_compat.tree_leaves(self.stacked)[0].shape[0]

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Any:
        return torch_compat.tree_map_only(Tensor, function, self.stacked)


@dataclass(frozen=True, eq=False)
class Earlier:
    """Inside a pass: what the passes before it have added to a list."""

    counted: Callable[[], Integer]
    latest: Callable[[int], Any]
    """Takes the end of the list at which it is asked for, 0 or -1."""

    @property
    def count(self) -> Integer:
        return self.counted()


class Opaque:
    """What C code finds in a list whose items it cannot be given."""

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a list of a dynamic length can only be stacked, concatenated, summed or looped over")


class DynamicList(list[Any]):
    """A list of plain items and of Rows."""

    def __init__(self, parts: Iterable[Any] = ()) -> None:
        super().__init__([Opaque()])
        self.parts = list(parts)

    @property
    def length(self) -> Integer:
        return sum(part.count if _is_many(part) else 1 for part in self.parts)

    def rows(self) -> Rows:
        return stacked(self.parts)

    def run(self) -> Run:
        rows = self.rows()
        return Run(rows.count, lambda index: rows.mapped(lambda tensor: tensor[index]))

    def __len__(self) -> int:
        return int(self.length)

    def __bool__(self) -> bool:
        return not all(map(_is_many, self.parts)) or bool(self.length > 0)

    def __iter__(self) -> Iterator[Any]:
        for part in self.parts:
            yield from DynamicList([part]).run() if _is_many(part) else [part]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._sliced(index)
        if isinstance(index, torch.SymInt) and (from_end := expression(index - self.length)).is_Integer:
            index = int(from_end) if from_end < 0 else index
        if isinstance(index, int):
            parts, skipped = (self.parts, index) if index >= 0 else (self.parts[::-1], -index - 1)
            if skipped < len(parts) and not any(map(_is_many, parts[:skipped])):
                if isinstance(parts[skipped], Earlier):
                    return parts[skipped].latest(0 if index >= 0 else -1)
                if not isinstance(parts[skipped], Rows):
                    return parts[skipped]
        return self.rows().mapped(lambda tensor: tensor[index])

    def _sliced(self, key: slice) -> Any:
        if key == slice(None, None, -1):
            flipped = (
                Rows(part.mapped(lambda x: x.flip(0))) if _is_many(part) else part for part in _whole(self.parts)
            )
            return DynamicList(reversed(list(flipped)))
        if isinstance(key.step, INTEGERS) and key.step < 0:
            return list(self)[key]
        return DynamicList([Rows(self.rows().mapped(lambda tensor: tensor[key]))])

    def __add__(self, other: Any) -> DynamicList:
        return DynamicList([*self.parts, *parts_of(other)])

    def __radd__(self, other: Any) -> DynamicList:
        return DynamicList([*parts_of(other), *self.parts])

    def __iadd__(self, other: Any) -> DynamicList:
        self.extend(other)
        return self

    def append(self, item: Any) -> None:
        self.parts.append(item)

    def extend(self, items: Any) -> None:
        self.parts += parts_of(items)

    def insert(self, index: Any, item: Any) -> None:
        if index != 0:
            self._refuse()
        self.parts.insert(0, item)

    def reverse(self) -> None:
        self.parts = self[::-1].parts

    def copy(self) -> DynamicList:
        return DynamicList(self.parts)

    def __reversed__(self) -> Iterator[Any]:
        return iter(DynamicList(self[::-1].parts))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a list of a dynamic length can only be added to at its ends")

    __setitem__ = __delitem__ = __contains__ = __mul__ = __rmul__ = __imul__ = __eq__ = __ne__ = _refuse
    pop = remove = clear = sort = index = count = _refuse


def parts_of(items: Any) -> list[Any]:
    return list(items.parts if isinstance(items, DynamicList) else items)


def stacked(parts: Sequence[Any]) -> Rows:
    blocks = [part if _is_many(part) else Rows(_with_first_axis(part)) for part in _whole(parts)]
    leaves, structures = zip(*(torch_compat.tree_flatten(block.stacked) for block in blocks), strict=True)
    if any(structure != structures[0] for structure in structures):
        raise LoopObstacle("it collects items of different kinds in one list", "give each kind a list of its own")
    joined = [torch.cat(column) if len(column) > 1 else column[0] for column in zip(*leaves, strict=True)]
    return Rows(torch_compat.tree_unflatten(joined, structures[0]))


def stack(tensors: DynamicList, dim: int = 0) -> Tensor:
    return tensors.rows().stacked.movedim(0, dim)  # type: ignore[no-any-return]


def cat(tensors: DynamicList, dim: int = 0) -> Tensor:
    blocks = []
    for part in _whole(tensors.parts):
        if isinstance(part, Rows):
            axis = dim % (part.stacked.dim() - 1)
            part = part.stacked.movedim(0, axis).flatten(axis, axis + 1)
        blocks.append(part)
    return torch.cat(blocks, dim)


def numbers(items: Run, dtype: torch.dtype | None) -> Any:
    """`torch.tensor(range(n))`. A range's items are arithmetic on the index, which may as well be a tensor."""
    if items.count is None or not isinstance(items.at(0), INTEGERS):
        return NotImplemented
    return items.at(torch.arange(items.count)).to(dtype)


def _with_first_axis(item: Any) -> Any:
    if not all(isinstance(leaf, Tensor) for leaf in torch_compat.tree_leaves(item)):
        raise LoopObstacle("it collects something other than tensors in a list", "collect tensors, and stack them")
    return torch_compat.tree_map_only(Tensor, lambda tensor: tensor.unsqueeze(0), item)


def _whole(parts: Sequence[Any]) -> Sequence[Any]:
    if any(isinstance(part, Earlier) for part in parts):
        raise reads_earlier_items()
    return parts


def reads_earlier_items() -> LoopObstacle:
    return LoopObstacle(
        "a pass reads more of a growing list than its latest item",
        "write the items into a tensor of the full length, and mask the part that is not yet written",
    )


def _is_many(part: Any) -> bool:
    return isinstance(part, (Rows, Earlier))
