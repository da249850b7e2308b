"""Runs the rules on a file, and holds the result against PyTorch's outputs."""

from __future__ import annotations

import gc
import tempfile
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .. import progress
from ..checks.check import Check
from ..checks.references import Reference, load_references
from ..checks.replay import Mismatch, Replay, replay
from ..config.fix_section import FixSettings
from ..config.profile import Profile
from ..errors import ConversionError, Diagnostic, SourceLine
from ..graph.builder import Context
from ..graph.files import read_graph, write_graph
from ..graph.provenance import SOURCE_KEY, decode
from ..graph.shapes import declare_inputs
from .blockers import find_blockers
from .driver import Driver, Step, rule_fault
from .registry import choose_rules
from .rule import Rule

_SOURCES_KEPT = 8


@dataclass(frozen=True)
class Firing:
    rule: str
    count: int
    sources: tuple[SourceLine, ...]
    """The first few lines of the model whose nodes it rewrote."""


@dataclass(frozen=True)
class FixResult:
    check: Check
    fired: tuple[Firing, ...]
    warnings: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class Operation:
    """Everything that decides the fixed graph. The same steps come in the same order each time."""

    source: Path
    profile: Profile
    settings: FixSettings
    rules: Sequence[Rule]
    disabled: Sequence[Rule] = ()

    def write(self, target: Path, max_steps: int | None = None) -> list[Step]:
        document = read_graph(self.source)
        declare_inputs(document.graph, self.profile)
        driver = Driver(Context(document.graph, self.profile, self.settings), self.rules, max_steps)
        driver.run()
        if max_steps is None and (blockers := find_blockers(driver, self.disabled)):
            raise ConversionError(*blockers)
        write_graph(document, target)
        return driver.steps


def fix_graph(
    source: Path, target: Path, profile: Profile, settings: FixSettings, references: Path | None, folder: Path
) -> FixResult:
    """Writes `target`. `folder` is where the user's own rules are looked for."""
    operation = Operation(source, profile, settings, *choose_rules(settings, folder))
    progress.note("applying rules")
    steps = operation.write(target)
    if references is None:
        return FixResult(Check("fix", "fp32", "not_run", "there are no reference outputs"), _firings(steps))
    # The graph is full of cycles, and ONNX Runtime is about to load the weights again.
    gc.collect()
    progress.note("comparing the fixed graph with the reference outputs")
    result = replay(target, load_references(references))
    check = _as_check(result)
    if result.mismatches:
        check = replace(check, errors=(_blame(operation, steps, result.mismatches[0], target.parent),))
    return FixResult(check, _firings(steps))


def check_fix(graph: Path, references: Path) -> Check:
    return _as_check(replay(graph, load_references(references)))


def _as_check(result: Replay) -> Check:
    figures = {"compared": result.compared, "largest_error": result.largest_error}
    if result.mismatches:
        errors = tuple(Diagnostic(f"in the fixed graph, {_told(mismatch)}") for mismatch in result.mismatches[:3])
        return Check("fix", "fp32", "failed", _told(result.mismatches[0]), figures, errors)
    if not result.compared:
        return Check("fix", "fp32", "not_run", "no reference has values", figures)
    summary = f"matches on {result.compared} probes, to {result.largest_error:.1e} of the largest value"
    return Check("fix", "fp32", "passed", summary, figures)


def _told(mismatch: Mismatch) -> str:
    return f"at {mismatch.reference.label}, {mismatch.problem}"


def _blame(operation: Operation, steps: list[Step], mismatch: Mismatch, scratch: Path) -> Diagnostic:
    """Finds the first step after which the graph is wrong, by bisection."""

    def problem_after(count: int, reference: Reference) -> str:
        progress.note(f"looking for the rule at fault: trying the first {count} of {len(steps)} rewrites")
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            operation.write(Path(folder, "partial.onnx"), count)
            return "".join(found.problem for found in replay(Path(folder, "partial.onnx"), [reference]).mismatches)

    # ONNX Runtime may be unable to load what was exported, until some rule has replaced an operator in it.
    unloadable = "does not load" in (first := problem_after(0, mismatch.reference))
    if (first and not unloadable) or not steps:
        return Diagnostic(f"the graph is wrong before any rule is applied: {_told(mismatch)}")

    def is_wrong(count: int) -> bool:
        problem = problem_after(count, mismatch.reference)
        return bool(problem) and not (unloadable and "does not load" in problem)

    step = steps[bisect_left(range(1, len(steps)), True, key=is_wrong)]
    if unloadable and "does not load" in mismatch.problem:
        return Diagnostic(f"the fixed graph cannot be checked: {mismatch.problem}")
    note = f"it rewrote the {step.operator} node {step.node!r}"
    return rule_fault(step.rule, _source_of(step), f"changes the result: {_told(mismatch)}", note).diagnostics[0]


def _source_of(step: Step) -> SourceLine | None:
    return decode(step.metadata.get(SOURCE_KEY, ""))


def _firings(steps: list[Step]) -> tuple[Firing, ...]:
    by_rule: dict[str, list[Step]] = {}
    for step in steps:
        by_rule.setdefault(step.rule.name, []).append(step)
    return tuple(Firing(name, len(own), _first_lines(own)) for name, own in by_rule.items())


def _first_lines(steps: list[Step]) -> tuple[SourceLine, ...]:
    lines: dict[str, SourceLine] = {}
    for step in {step.metadata.get(SOURCE_KEY): step for step in steps}.values():
        if len(lines) < _SOURCES_KEPT and (source := _source_of(step)):
            lines.setdefault(str(source), source)
    return tuple(lines.values())
