"""What rewritten code calls, and what the loops make of the model's torch calls."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from ...errors import Diagnostic
from .. import torch_compat
from ..diagnose.source_lines import SourceFinder, is_model_file, model_stack
from ..lowering import Unsupported
from ..tracing.guards import GuardLog
from ..tracing.symbolic_builtins import length
from . import sequences
from .indexing import RowWrite, cut_at_the_end, plain_key, read_windows, windows_in, write_windows
from .obstacle import LoopObstacle
from .peeling import Loop
from .plan import LoopFinder
from .recompiling import recompiled
from .rewriting import GOES_ON, RUNTIME
from .rolling import Context, too_many_paths
from .sequences import DynamicList, Run
from .stand_ins import SPLITTING, STAND_INS, as_run, length_of
from .turns import Integer, Turns, expression

_JOINING: dict[Any, Callable[..., Tensor]] = {
    torch.stack: sequences.stack,
    **dict.fromkeys((torch.cat, torch.concat, torch.concatenate), sequences.cat),
    torch.vstack: lambda items: sequences.stack(items) if items[0].dim() == 1 else sequences.cat(items),
    torch.hstack: lambda items: sequences.cat(items, min(1, items[0].dim() - 1)),
}
_MAX_CHOICES = 64


def is_in_a_pass() -> bool:
    """Whether what runs now is traced once for all passes of a loop."""
    return hasattr(builtins, RUNTIME) and bool(getattr(builtins, RUNTIME).in_a_pass)


class _Taken(Run):
    """The items of a loop that is to be a Loop."""


class Loops:
    def __init__(self, finder: LoopFinder, log: GuardLog, sources: SourceFinder) -> None:
        self.finder, self._plan, self._turns = finder, finder.plan, Turns(log, finder.space)
        self._context = Context(self._turns, sources, finder.max_paths)

    @contextmanager
    def installed(self, inputs: Sequence[Tensor]) -> Iterator[None]:
        self._turns.name_sizes(inputs)
        with recompiled(self._plan.files), patch.object(builtins, RUNTIME, self, create=True):
            yield

    def warnings(self) -> list[Diagnostic]:
        message = "the model checks its values here and may raise; the engine makes no such check"
        return [Diagnostic(message, where) for where in dict.fromkeys(self._context.checks)]

    # For rewritten code

    def builtin(self, function: Any) -> Any:
        name = "len" if function is length else next((n for n in STAND_INS if getattr(builtins, n) is function), None)
        if name is None:
            return function

        def call(*args: Any, **kwargs: Any) -> Any:
            if name == "sum" and args and isinstance(args[0], Run):
                args = (self._listed(args[0]), *args[1:])
            result = STAND_INS[name](self._turns, *args, **kwargs)
            if result is NotImplemented:
                return function(*args, **kwargs)
            return self._listed(result) if name == "map" else result

        return call

    def items(self, iterable: Any, line: int) -> Any:
        count = length_of(iterable)
        follows_sizes = count is not None and (
            isinstance(iterable, (Run, DynamicList)) or self._turns.follows_sizes(count)
        )
        run = as_run(iterable) if follows_sizes or self._ends_on_values(line) else None
        return iterable if run is None else _Taken(run.count, run.at)

    def endless(self, line: int) -> Any:
        return _Taken(None, lambda _: None) if self._ends_on_values(line) else None

    def takes(self, items: Any) -> bool:
        return isinstance(items, _Taken)

    def run(
        self, items: Run, body: Any, temporaries: Collection[str] = (), read_later: Collection[str] = ()
    ) -> Integer:
        try:
            return Loop(self._context, items, body, temporaries, read_later).trace()
        except LoopObstacle as obstacle:
            if self._context.running:
                raise
            here = self._context.sources.here()
            elsewhere = obstacle.where and here and (obstacle.where.file, obstacle.where.line) != (here.file, here.line)
            reason = f"this loop has no fixed number of passes, and cannot become a Loop: {obstacle.reason}"
            raise Unsupported(f"{reason}, at {obstacle.where}" if elsewhere else reason, obstacle.help) from None

    def collect(self, items: Run, one_pass: Callable[[Any], list[Any]]) -> Any:
        """A comprehension. Each pass gives a list of its items, unless an `if` leaves it out."""
        collected: list[Any] = []

        def body(item: Any) -> int:
            nonlocal collected
            for part in one_pass(item):
                collected = collected + part
            return GOES_ON

        self.run(items, body)
        return collected

    def _listed(self, items: Run) -> Any:
        return self.collect(items, lambda item: [[item]])

    def _ends_on_values(self, line: int) -> bool:
        return (sys._getframe(2).f_code.co_filename, line) in self._plan.on_values

    # For the interception

    @property
    def in_a_pass(self) -> bool:
        return bool(self._context.running)

    def never_negative(self, size: torch.SymInt) -> bool:
        """TensorRT plans for sizes that `constraints` rule out, so nothing may rest on those."""
        return not self.finder.space.profile.constraints and self._turns.never_negative(size)

    def decide(self, condition: Tensor | torch.SymBool) -> bool:
        """The side of a branch inside a pass."""
        path = self._context.running[-1][0]
        if len(path.choices) >= _MAX_CHOICES:
            raise too_many_paths()
        if isinstance(condition, Tensor):
            return path.choose(condition, None)
        test = torch_compat.expression_of(condition)
        if (side := self._turns.answer(test)) is not None:
            return side
        earlier = [choice.side for choice in path.choices if choice.expression == test]
        return earlier[0] if earlier else path.choose(torch.scalar_tensor(condition, dtype=torch.bool), test)

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The result of one of the model's torch calls, or NotImplemented."""
        if function in _JOINING and args and isinstance(args[0], DynamicList):
            return _JOINING[function](args[0], *args[1:], *kwargs.values())
        if function in (torch.tensor, torch.as_tensor) and args and isinstance(args[0], Run):
            return sequences.numbers(args[0], kwargs.get("dtype"))
        if function in SPLITTING and self._is_called_by_rewritten_code():
            return SPLITTING[function](*args, **kwargs)
        if function in (Tensor.__getitem__, Tensor.__setitem__) and (self.in_a_pass or self._context.last_passes):
            return self._index(function, *args)
        return NotImplemented

    def _is_called_by_rewritten_code(self) -> bool:
        files = (frame.f_code.co_filename for frame in model_stack(sys._getframe()))
        return next(filter(is_model_file, files), None) in self._plan.files

    def _index(self, function: Any, tensor: Tensor, given: Any, *value: Any) -> Any:
        if (key := plain_key(tensor, given)) is None:
            return NotImplemented
        rest, windows = windows_in(tensor, key, self._turns)
        if not windows:
            if value and self._puts_off(tensor, key, *value):
                return None
            if value and any(isinstance(entry, torch.SymInt) for entry in key):
                # torch.export can read at such an index, but not assign to it.
                return write_windows(tensor[tuple(key)], [], *value)
            if self._context.last_passes:
                return function(tensor, cut_at_the_end(tensor, key, self._turns), *value)
            return NotImplemented
        watching = [path.writes for path, _ in self._context.running]
        if value:
            for writes in watching:
                writes.note_written_back(*value)
            return write_windows(tensor[rest], windows, *value)
        window = read_windows(tensor[rest], windows)
        for writes in watching:
            writes.note_window(window, tensor)
        return window

    def _puts_off(self, tensor: Tensor, key: list[Any], value: Any) -> bool:
        if not self.in_a_pass:
            return False
        path, state = self._context.running[-1]
        if not state.may_put_off(path, tensor):
            return False
        write = RowWrite.of(tensor, key, value, expression(path.turn), self._turns)
        path.row_writes += [write] if write else []
        return write is not None
