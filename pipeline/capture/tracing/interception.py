"""Sits between the model and PyTorch while tracing: applies lowerings, and decides branches on tensor values."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...errors import Diagnostic, InputError, SourceLine
from .. import torch_compat
from ..diagnose.source_lines import SourceFinder, is_model_file
from ..diagnose.source_reading import is_message, numbers_in
from ..experts import Routing
from ..loops.runtime import Loops
from ..lowering import Lowering, Unsupported
from .guards import GuardLog
from .handlers import Handlers
from .known_integers import KnownIntegers
from .obstacles import Obstacles
from .patching import apply_patch
from .symbolic_builtins import extremes_of_tensors, plain_lower_limits
from .symbolic_math import sizes_in_numpy

MAX_DECISIONS = 200
"""Far above any straight-line model: only a loop that ends on a tensor's value gets here."""
_TRUTH_TESTS = (torch.Tensor.__bool__, torch.Tensor.is_nonzero, torch.is_nonzero)
_COMPARISONS: dict[Any, Callable[..., torch.Tensor]] = {
    **dict.fromkeys((torch.equal, torch.Tensor.equal), torch.eq),
    **dict.fromkeys((torch.allclose, torch.Tensor.allclose), torch.isclose),
}


@dataclass(frozen=True)
class Decision:
    """The side taken at a Python branch on a tensor's value."""

    side: bool
    source: SourceLine | None


class Interception(TorchFunctionMode):
    def __init__(
        self,
        lowerings: Sequence[Lowering],
        sides: Sequence[bool],
        sources: SourceFinder,
        log: GuardLog,
        routing: Routing,
        loops: Loops,
    ) -> None:
        super().__init__()
        self._lowerings, self._sides, self._sources = lowerings, sides, sources
        self._log, self._routing, self._loops = log, routing, loops
        self._decided: dict[Any, bool] = {}
        self._by_function: dict[Any, list[Lowering]] = {}
        for lowering in lowerings:
            for function in lowering.calls:
                self._by_function.setdefault(function, []).append(lowering)
        self._replacing: list[tuple[Lowering, Any]] = []
        self._integers = KnownIntegers()
        self.used: set[str] = set()
        self.decisions: list[Decision] = []
        self.conditions: list[torch.Tensor] = []
        self.handlers, self.obstacles = Handlers(sources), Obstacles()

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for lowering in self._lowerings:
                self._apply_patches(lowering, stack)
            stack.enter_context(patch.object(torch.SymBool, "__bool__", self._deciding(torch.SymBool.__bool__)))
            stack.enter_context(patch.object(torch.SymInt, "__repr__", self._noting_text(torch.SymInt.__repr__)))
            attention = _with_plain_flags(functional.scaled_dot_product_attention)
            stack.enter_context(patch.object(functional, "scaled_dot_product_attention", attention))
            stack.enter_context(torch_compat.noting_undecided_conditions(self.handlers.note_error))
            stack.enter_context(extremes_of_tensors())
            stack.enter_context(plain_lower_limits(self._loops.never_negative))
            stack.enter_context(sizes_in_numpy())
            stack.enter_context(self)
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        self._loops.finder.stop_if_found()
        if (answer := self._routing.read(func, args)) is not NotImplemented:
            return answer
        if (known := self._integers.read(func, args)) is not NotImplemented:
            return known
        if func in _TRUTH_TESTS and torch_compat.constant_of(args[0]) is None and torch_compat.is_traced(args[0]):
            return self._decide(args[0].reshape(()).bool())
        if func in _COMPARISONS and any(map(torch_compat.is_traced, args[:2])):
            same_shape = args[0].shape == args[1].shape or _COMPARISONS[func] is torch.isclose
            return same_shape and self._decide(_COMPARISONS[func](*args, **kwargs).all())
        if not self._log.operator_depth:
            self.handlers.note_call(func, args, kwargs)
            self.obstacles.note_call(func, args, self._sources)
        self._log.operator_depth += 1
        try:
            result = self._call(func, args, kwargs)
            self._integers.note_call(func, args, kwargs, result)
            return result
        except Exception as error:
            self.handlers.note_error(error, func)
            raise
        finally:
            self._log.operator_depth -= 1

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        if self._log.operator_depth == 1 and (result := self._loops.call(func, args, kwargs)) is not NotImplemented:
            return result
        for lowering in self._by_function.get(func, ()):
            if (result := self._lower(lowering, func, args, kwargs)) is not NotImplemented:
                self.used.add(lowering.name)
                return result
        return func(*args, **kwargs)

    def _lower(self, lowering: Lowering, func: Any, args: Any, kwargs: Any) -> Any:
        """What a replacement calls is lowered in turn, except by itself."""
        if (lowering, func) in self._replacing:
            return NotImplemented
        self._replacing.append((lowering, func))
        try:
            with self:
                return lowering.calls[func](*args, **kwargs)
        finally:
            self._replacing.pop()

    def _apply_patches(self, lowering: Lowering, stack: ExitStack) -> None:
        for target, wrap in lowering.patches.items():
            try:
                apply_patch(stack, target, wrap, lambda: self.used.add(lowering.name))
            except AttributeError as error:
                message = f"the lowering {lowering.name} cannot patch {target}: {error}"
                advice = f"install a release of the library that has it, or write `fix.disable: [{lowering.name}]`"
                raise InputError(Diagnostic(message, help=advice)) from error

    def _noting_text(self, plain: Callable[[torch.SymInt], str]) -> Callable[[torch.SymInt], str]:
        """A size in a string leaves no guard, and what Python then does with the string cannot be followed."""

        def text(size: torch.SymInt) -> str:
            caller = sys._getframe(1)
            source = self._sources.here() if is_model_file(caller.f_code.co_filename) else None
            if source and not source.caller and not is_message(caller.f_code.co_filename, caller.f_lineno):
                self._log.record_text(source, numbers_in(caller.f_code.co_filename))
            return plain(size)

        return text

    def _deciding(self, plain: Callable[[torch.SymBool], bool]) -> Callable[[torch.SymBool], bool]:
        def truth(condition: torch.SymBool) -> bool:
            if self._log.operator_depth:
                return plain(condition)
            if not torch_compat.depends_on_values(condition):
                side = plain(condition)
                self._log.record_branch(condition, side)
                return side
            try:
                return plain(condition)
            except RuntimeError as error:
                if not torch_compat.is_undecided_condition(error):
                    raise
                if self._loops.in_a_pass:
                    return self._loops.decide(condition)
                expression = torch_compat.expression_of(condition)
                if expression not in self._decided:
                    self._decided[expression] = self._decide(torch.scalar_tensor(condition, dtype=torch.bool))
                return self._decided[expression]

        return truth

    def _decide(self, condition: torch.Tensor) -> bool:
        if self._loops.in_a_pass:
            return self._loops.decide(condition)
        if (busy := self._routing.busy_side(condition)) is not None:
            return busy
        self._loops.finder.note_decision()
        source, index = self._sources.here(), len(self.decisions)
        if index >= MAX_DECISIONS:
            raise Unsupported(
                "this loop ends on a tensor's value, so it has no fixed number of passes",
                "run a fixed number of passes and keep finished results with torch.where, or use torch.while_loop",
            )
        # The usual side of a check is the one that goes on.
        usual = source is not None and source.text.startswith("assert ") and not source.text.startswith("assert not ")
        side = self._sides[index] if index < len(self._sides) else usual
        self.decisions.append(Decision(side, source))
        self.conditions.append(condition)
        return side


def _with_plain_flags(function: Callable[..., Any]) -> Callable[..., Any]:
    """`is_causal=length > 1` is a branch, which PyTorch's argument parser rejects before any mode sees it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{k: bool(v) if isinstance(v, torch.SymBool) else v for k, v in kwargs.items()})

    return call
