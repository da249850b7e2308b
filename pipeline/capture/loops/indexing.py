"""Indexing by the turn. TensorRT has no shapes that arise inside a Loop, so a moving slice must be a Gather."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor

from .obstacle import LoopObstacle
from .turns import INTEGERS, Integer, Turns, expression, is_steady, slope_of

Window = tuple[int, Tensor]
"""An axis, and the positions along it."""


def plain_key(tensor: Tensor, key: Any) -> list[Any] | None:
    """With an entry for each axis, and None for a new one. Of a key that has a mask or a list, there is none."""
    entries = list(key) if isinstance(key, tuple) else [key]
    for entry in entries:
        ends = (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else (entry,)
        if not all(end is None or end is ... or type(end) in INTEGERS for end in ends):
            return None
    rest = [slice(None)] * (tensor.dim() - sum(entry is not None and entry is not ... for entry in entries))
    at = next((place for place, entry in enumerate(entries) if entry is ...), len(entries))
    return [*entries[:at], *rest, *entries[at + 1 :]]


def _sizes(tensor: Tensor, key: list[Any]) -> list[Integer]:
    sizes = iter(tensor.shape)
    return [1 if entry is None else next(sizes) for entry in key]


def _axis_in_result(key: list[Any], place: int) -> int:
    return sum(not isinstance(entry, INTEGERS) for entry in key[:place])


def cut_at_the_end(tensor: Tensor, key: list[Any], turns: Turns) -> tuple[Any, ...]:
    """The same key, for the last pass. PyTorch would trace a full last slice and a short one apart."""
    return tuple(
        slice(entry.start, None, entry.step)
        if isinstance(entry, slice) and isinstance(entry.stop, torch.SymInt) and turns.never_negative(entry.stop - size)
        else entry
        for entry, size in zip(key, _sizes(tensor, key), strict=True)
    )


def windows_in(tensor: Tensor, key: list[Any], turns: Turns) -> tuple[tuple[Any, ...], list[Window]]:
    """The slices of a fixed length that move with a turn, and the key without them."""
    rest, windows = list(key), []
    for place, (entry, size) in enumerate(zip(key, _sizes(tensor, key), strict=True)):
        if not (isinstance(entry, slice) and turns.varies(entry.start) and entry.stop is not None):
            continue
        length = sympy.expand(expression(entry.stop - entry.start))
        if not turns.follows_sizes(length):
            continue
        if not (turns.never_negative(entry.start) and turns.never_negative(size - entry.stop)):
            reason = "a slice that moves with the loop may reach past an end of its tensor, and be shorter there"
            raise LoopObstacle(reason, "pad the tensor, so that each slice has the same length")
        rest[place] = slice(None)
        offsets = torch.arange(0, turns.traced(length), entry.step or 1)
        windows.append((_axis_in_result(key, place), offsets + torch.scalar_tensor(entry.start, dtype=torch.int64)))
    return tuple(rest), windows


def read_windows(view: Tensor, windows: list[Window]) -> Tensor:
    for axis, positions in windows:
        view = view.index_select(axis, positions)
    return view


def write_windows(view: Tensor, windows: list[Window], value: Any) -> None:
    if not windows:
        view[...] = value
        return
    part = read_windows(view, windows[:1])
    write_windows(part, windows[1:], value)
    view.index_copy_(*windows[0], part)


@dataclass(frozen=True)
class RowWrite:
    """`tensor[key] = row`, put off until the loop has ended, so that no pass carries the whole tensor."""

    tensor: Tensor
    key: list[Any]
    place: int
    """Of the entry that follows the turn."""
    first: Any
    step: int
    row: Tensor

    @staticmethod
    def of(tensor: Tensor, key: list[Any], value: Any, turn: sympy.Symbol, turns: Turns) -> RowWrite | None:
        ends = [(e.start, e.stop, e.step) if isinstance(e, slice) else (e,) for e in key]
        numbers = [[expression(end) for end in each if isinstance(end, INTEGERS)] for each in ends]
        moving = [place for place, each in enumerate(numbers) if any(turn in end.free_symbols for end in each)]
        if len(moving) != 1 or isinstance(key[place := moving[0]], slice):
            return None
        first, step = numbers[place][0].subs(turn, 0), slope_of(numbers[place][0], turn)
        others = [end for each in (*numbers[:place], *numbers[place + 1 :]) for end in each]
        if not (step and turns.follows_sizes(first) and turns.never_negative(key[place])):
            return None
        if not all(is_steady(end, turn) for end in others):
            return None
        row = torch.zeros(torch.empty(tensor.shape)[tuple(key)].shape, dtype=tensor.dtype)
        row[...] = value
        return RowWrite(tensor, key, place, first, step, row)

    def write(self, rows: Tensor, turns: Turns) -> None:
        count, first = rows.shape[0], turns.traced(self.first)
        if self.step < 0:
            rows, first = rows.flip(0), first + self.step * (count - 1)
        key = list(self.key)
        key[self.place] = slice(first, first + abs(self.step) * count, abs(self.step))
        self.tensor[cut_at_the_end(self.tensor, key, turns)] = rows.movedim(0, _axis_in_result(key, self.place))
