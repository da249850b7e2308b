"""The graph for classic TensorRT is checked like the portable one, and the two make one entry of a report."""

from __future__ import annotations

from dataclasses import replace

from ..errors import Diagnostic
from .check import Check

FIGURES_KEY = "tensorrt"
_LEAD = "in the graph for classic TensorRT"


def with_classic(portable: Check, classic: Check) -> Check:
    figures = {**portable.figures, FIGURES_KEY: classic.figures}
    # What is said of the portable graph need not be said again with other figures.
    warnings = portable.warnings or tuple(map(_of_classic, classic.warnings))
    check = replace(portable, figures=figures, warnings=warnings)
    if portable.status == "failed" or classic.status == "not_run":
        return check
    if classic.status == "failed":
        errors = tuple(map(_of_classic, classic.errors))
        return replace(check, status="failed", summary=f"{_LEAD}: {classic.summary}", errors=errors)
    return replace(check, summary=f"{portable.summary}; the graph for classic TensorRT passes too")


def portable_instead(precision: str, cause: Diagnostic) -> Diagnostic:
    """The warning that the graph for classic TensorRT was given up. `precision` may be empty, for all."""
    engine = f"the {precision} engine" if precision else "its engines"
    message = f"classic TensorRT builds {engine} from the portable graph, without its native operators"
    advice = "that is right, but may be slower; `fix: {native_operators: false}` does not try them"
    return Diagnostic(message, cause.where, (f"with them, {cause.message}", *cause.notes), advice)


def first_error(check: Check) -> Diagnostic:
    return check.errors[0] if check.errors else Diagnostic(check.summary)


def _of_classic(diagnostic: Diagnostic) -> Diagnostic:
    return replace(diagnostic, notes=(*diagnostic.notes, f"this is {_LEAD}"))
