"""The built-ins that make and take sequences, for those of a dynamic length. Each gives NotImplemented to decline."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .sequences import DynamicList, Rows, Run
from .turns import INTEGERS, Integer, Turns


def as_run(items: Any) -> Run | None:
    """Of whatever can be read at a symbolic index."""
    if isinstance(items, Run):
        return items
    if isinstance(items, DynamicList):
        return items.run()
    if isinstance(items, range):
        return Run(len(items), lambda index: items.start + items.step * index)
    if isinstance(items, Tensor) and items.dim():
        return Run(items.shape[0], lambda index: items[index])
    return None


def length_of(items: Any) -> Integer | None:
    """The length, if it is a symbol."""
    if isinstance(items, DynamicList):
        return items.length
    length = (
        items.count if isinstance(items, Run) else items.shape[0] if isinstance(items, Tensor) and items.dim() else None
    )
    return length if isinstance(length, torch.SymInt) else None


def _range(turns: Turns, *bounds: Any) -> Any:
    numbers = [bound.item() if isinstance(bound, Tensor) else bound for bound in bounds]
    if not all(isinstance(each, INTEGERS) for each in numbers) or all(isinstance(each, int) for each in numbers):
        return NotImplemented
    start, stop, step = (0, numbers[0], 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    span, stride = (stop - start, step) if step > 0 else (start - stop, -step)
    return Run((turns.at_least_zero(span) + stride - 1) // stride, lambda index: start + step * index)


def _enumerate(_: Turns, iterable: Any, start: int = 0) -> Any:
    if length_of(iterable) is None or (run := as_run(iterable)) is None:
        return NotImplemented
    return Run(run.count, lambda index: (start + index, run.at(index)))


def _zip(turns: Turns, *iterables: Any, strict: bool = False) -> Any:
    if all(length_of(each) is None for each in iterables):
        return NotImplemented
    runs = [run for run in map(as_run, iterables) if run is not None]
    if len(runs) < len(iterables) or (strict and any(run.count != runs[0].count for run in runs)):
        return NotImplemented
    counts: list[Integer] = [run.count for run in runs]
    count = functools.reduce(lambda a, b: a if turns.never_negative(b - a) else torch.sym_min(a, b), counts)
    return Run(count, lambda index: tuple(run.at(index) for run in runs))


def _map(turns: Turns, function: Callable[..., Any], *iterables: Any) -> Any:
    if (run := _zip(turns, *iterables)) is NotImplemented:
        return NotImplemented
    return Run(run.count, lambda index: function(*run.at(index)))


def _reversed(_: Turns, items: Any) -> Any:
    if isinstance(items, Run):
        return items.reversed()
    return items[::-1] if isinstance(items, DynamicList) else NotImplemented


def _list(_: Turns, items: Any = ()) -> Any:
    if length_of(items) is None:
        return NotImplemented
    if isinstance(items, Tensor):
        return DynamicList([Rows(items)])
    return items.copy() if isinstance(items, DynamicList) else items


def _len(_: Turns, items: Any) -> Any:
    return NotImplemented if (length := length_of(items)) is None else length


def _sum(_: Turns, items: Any, start: Any = 0) -> Any:
    if length_of(items) is None or isinstance(items, Run):
        return NotImplemented
    return start + (items if isinstance(items, Tensor) else items.rows().stacked).sum(0)


def _extreme(sign: int) -> Callable[..., Any]:
    """As in `min(start + size, length)`, where the same one is chosen in every pass."""

    def extreme(turns: Turns, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 2 or kwargs or not all(isinstance(each, INTEGERS) for each in args):
            return NotImplemented
        if not any(isinstance(each, torch.SymInt) for each in args):
            return NotImplemented
        return next((a for a, b in (args, args[::-1]) if turns.never_negative(sign * (a - b))), NotImplemented)

    return extreme


STAND_INS: dict[str, Callable[..., Any]] = {
    "range": _range,
    "enumerate": _enumerate,
    "zip": _zip,
    "map": _map,
    "reversed": _reversed,
    "list": _list,
    "tuple": _list,
    "len": _len,
    "sum": _sum,
    "min": _extreme(-1),
    "max": _extreme(1),
}


def unbind(input: Tensor, dim: int = 0) -> Any:
    return DynamicList([Rows(input.movedim(dim, 0))]) if isinstance(input.shape[dim], torch.SymInt) else NotImplemented


def split(tensor: Tensor, split_size: Any, dim: int = 0) -> Any:
    if not (isinstance(tensor.shape[dim], torch.SymInt) and isinstance(split_size, int)):
        return NotImplemented
    if split_size == 1:
        return DynamicList([Rows(tensor.unsqueeze(0).transpose(0, dim % tensor.dim() + 1))])
    before = (slice(None),) * (dim % tensor.dim())
    count = (tensor.shape[dim] + split_size - 1) // split_size
    return Run(count, lambda index: tensor[(*before, slice(index * split_size, (index + 1) * split_size))])


def chunk(input: Tensor, chunks: Any, dim: int = 0) -> Any:
    return split(input, 1, dim) if isinstance(chunks, torch.SymInt) and chunks == input.shape[dim] else NotImplemented


SPLITTING: dict[Any, Callable[..., Any]] = {
    getattr(home, function.__name__): function for function in (unbind, split, chunk) for home in (torch, Tensor)
}
