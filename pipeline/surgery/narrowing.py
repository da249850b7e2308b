"""Tells the user where float64 became float32."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..errors import Diagnostic, SourceLine
from ..graph.operators import MOVES
from ..graph.provenance import SOURCE_KEY, decode
from .driver import RuleStep
from .rules.compat.float64 import float64

_LINES_SHOWN = 5
_ADVICE = (
    "if the precision matters, subtract the large part first, in integers or before the engine; "
    "if it does not, compute in float32"
)


def narrowed_at(lines: Iterable[SourceLine | None]) -> tuple[Diagnostic, ...]:
    """One warning for all these lines, or none."""
    distinct = list({line and (line.file, line.line): line for line in lines}.values())
    if not distinct:
        return ()
    others = [f"{line.file}:{line.line}" for line in distinct[1:] if line]
    more = f", and {len(others) - _LINES_SHOWN} more" if len(others) > _LINES_SHOWN else ""
    notes = (f"also at {', '.join(others[:_LINES_SHOWN])}{more}",) if others else ()
    message = "the model computes in float64 here, and the engine in float32: TensorRT has no float64"
    return (Diagnostic(message, distinct[0], notes, _ADVICE),)


def float64_warnings(steps: Sequence[RuleStep]) -> tuple[Diagnostic, ...]:
    """What was folded into a constant was computed in float64, and is no loss."""
    computing = (step for step in steps if step.rule is float64 and step.operator not in MOVES | {"Cast"})
    return narrowed_at(decode(step.metadata.get(SOURCE_KEY, "")) for step in computing)


def float64_refusal(step: RuleStep, difference: str) -> Diagnostic | None:
    """The error, if this step changed the result only by narrowing. Switching the rule off would not help."""
    if step.rule is not float64:
        return None
    message = f"the model needs float64 here, which TensorRT lacks. In float32, {difference}"
    advice = "subtract the large part first, in integers or before the engine, so that float32 holds the rest"
    return Diagnostic(message, decode(step.metadata.get(SOURCE_KEY, "")), help=advice)
