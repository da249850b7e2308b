"""What torch.export assumed about each size."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import sympy
import torch

from ...config.profile import Profile
from ...errors import SourceLine
from .. import torch_compat
from ..diagnose.source_lines import is_model_file, model_stack
from ..sizes.formula import OPERATORS, Formula, apply, constant, size
from .symbolic_builtins import Namespace

GuardKind = Literal["branch", "value", "operator"]


@dataclass(frozen=True)
class Guard:
    """A condition on sizes that held while tracing.

    A `branch` is a Python `if` in the model, a `value` is a size that Python read as a number, and an `operator`
    guard arose inside a torch call, where it often concerns only strides.
    """

    condition: Formula
    kind: GuardKind
    source: SourceLine | None = field(default=None, compare=False)
    namespace: Namespace | None = field(default=None, compare=False, repr=False)
    """The globals of the code that caused it."""

    @property
    def is_freezing(self) -> bool:
        return self.kind != "branch" and self.condition.op == "==" and self.condition.args[1].op == "constant"


class NotAFormula(Exception):
    """The expression depends on a tensor's values, or uses a function that formulas lack."""


class GuardLog:
    """Collects guards as they arise, with the model's line, from tracing through to the translation to ONNX."""

    def __init__(
        self, profile: Profile, here: Callable[[], SourceLine | None], on_guard: Callable[[Guard], None]
    ) -> None:
        self._profile, self._here, self._on_guard = profile, here, on_guard
        self.operator_depth = 0
        """How many torch calls are running. At zero, it is the model's own Python."""
        self._sizes: dict[sympy.Symbol, Formula] = {}
        self._converted: dict[Any, Formula] = {}
        self._seen: list[Guard] = []
        self._environment: torch_compat.ShapeEnvironment | None = None
        self.unread: list[str] = []
        """Guards that could not be restated, so that only sampling covers them."""
        self.texts: dict[SourceLine, set[int]] = {}
        """The lines that put a size into a string, each with the numbers that its file mentions."""

    def watch(self, tensors: Sequence[torch.Tensor]) -> None:
        """Name the symbols of the traced inputs, and tell PyTorch what the profile promises about them."""
        axes: list[tuple[Any, Any]] = [
            (declared, actual)
            for spec, tensor in zip(self._profile.inputs, tensors, strict=True)
            for declared, actual in zip(spec.shape, tensor.shape, strict=True)
            if isinstance(declared, str) and isinstance(actual, torch.SymInt)
        ]
        if not axes:
            return
        self._sizes = {torch_compat.unsimplified_expression_of(actual): size(declared) for declared, actual in axes}
        self._environment = torch_compat.ShapeEnvironment(axes[0][1], self._record)
        first: dict[str, torch.SymInt] = {}
        for declared, actual in axes:
            torch_compat.assume(actual == first.setdefault(declared, actual))
            if dim := self._profile.dims.get(declared):
                torch_compat.assume(actual >= dim.min)
                # Told that a size is at most 2, PyTorch concludes that it is 2.
                torch_compat.assume(actual <= max(dim.max, 3))

    def guards(self) -> list[Guard]:
        """All so far. Ranges and runtime assertions on sizes count too."""
        implied = []
        if self._environment is not None:
            asserted = self._environment.runtime_assertions()
            implied = [check for check in asserted if check.free_symbols <= self._sizes.keys()]
            for symbol in self._sizes:
                lower, upper = self._environment.bounds(symbol)
                implied += [sympy.Ge(symbol, lower)] if lower.is_Integer else []
                implied += [sympy.Le(symbol, upper)] if upper.is_Integer else []
        extra = [Guard(condition, "operator") for condition in filter(None, map(self._read, implied))]
        distinct: dict[Formula, Guard] = {}
        for guard in (*self._seen, *extra):
            earlier = distinct.setdefault(guard.condition, guard)
            if earlier.kind == "operator" and guard.kind != "operator":
                distinct[guard.condition] = guard
        return list(distinct.values())

    def record_branch(self, condition: torch.SymBool, side: bool) -> None:
        """PyTorch leaves no guard for a branch that its earlier assumptions settle, though those may not hold."""
        expression = torch_compat.unsimplified_expression_of(condition)
        if expression.free_symbols and expression.free_symbols <= self._sizes.keys():
            self._record(expression if side else sympy.Not(expression))

    def record_text(self, source: SourceLine, numbers: Iterable[int]) -> None:
        self.unread.append(f"{source} puts a size into a string")
        self.texts[source] = set(numbers)

    def formula(self, value: Any) -> Formula:
        """A number, a symbolic number or a SymPy expression, in terms of the profile's dimensions."""
        if isinstance(value, (bool, int, float)):
            return constant(value)
        expression = torch_compat.expression_of(value)
        if expression not in self._converted:
            self._converted[expression] = self._convert(expression)
        return self._converted[expression]

    def _convert(self, expression: Any) -> Formula:
        if expression in self._sizes:
            return self._sizes[expression]
        if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
            return constant(bool(expression))
        if getattr(expression, "is_Number", False):
            return constant(int(expression) if expression.is_Integer else float(expression))
        op = torch_compat.operator_of(expression)
        if op == "piecewise":
            *cases, (result, _) = [(self.formula(value), self.formula(test)) for value, test in expression.args]
            for value, test in reversed(cases):
                result = apply("where", test, value, result)
            return result
        if op not in OPERATORS and op != "identity":
            raise NotAFormula(str(expression))
        args = [self.formula(arg) for arg in expression.args]
        return args[0] if op == "identity" else apply(op, *args)

    def _read(self, expression: Any) -> Formula | None:
        try:
            return self.formula(expression)
        except NotAFormula:
            if str(expression) not in self.unread:
                self.unread.append(str(expression))
            return None

    def _record(self, expression: Any) -> None:
        if (condition := self._read(expression)) is None:
            return
        stack = list(model_stack(sys._getframe()))
        kind: GuardKind = "operator"
        if stack and not self.operator_depth:
            kind = "value" if any(map(torch_compat.reads_size_as_number, stack)) else "branch"
        namespace = next((f.f_globals for f in stack if is_model_file(f.f_code.co_filename)), None)
        self._seen.append(Guard(condition, kind, self._here(), namespace))
        self._on_guard(self._seen[-1])
