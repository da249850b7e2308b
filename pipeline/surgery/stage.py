"""Runs the rules on a file, and holds the result against PyTorch's outputs."""

from __future__ import annotations

import gc
import tempfile
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from .. import progress
from ..checks.check import Check
from ..checks.classic import first_error, portable_instead, with_classic
from ..checks.references import load_references
from ..checks.replay import ExportedGraph, Mismatch, Replay, replay
from ..config.fix_section import FixSettings
from ..config.profile import Profile
from ..errors import ConversionError, Diagnostic, SourceLine
from ..graph.builder import Context
from ..graph.files import Document, read_model, write_graph
from ..graph.onnx_files import data_file, remove_graph
from ..graph.provenance import SOURCE_KEY, decode
from ..graph.shapes import declare_inputs
from ..graph.weights import WeightReader
from .blockers import find_blockers
from .capabilities import unread_warnings
from .driver import Driver, RuleStep, rule_fault
from .graph_functions import apply_function
from .narrowing import float64_refusal, float64_warnings
from .native import CLASSIC_TARGET, is_native
from .registry import all_rules
from .rule import GraphFunction, Rule
from .rules.compat.if_to_where import if_to_where
from .rules.selection.sizes_from_data import open_if

_SOURCES_KEPT = 8
_RUNS_BOTH_SIDES = (open_if, if_to_where)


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
    native: tuple[str, ...] = ()
    """The native operators in the graph for classic TensorRT, if that was written."""


@dataclass(frozen=True)
class Rewritten:
    steps: list[RuleStep]
    native: tuple[str, ...]
    """The operators that it has of classic TensorRT's own."""
    operators: Counter[str]
    warnings: tuple[Diagnostic, ...]


@dataclass(frozen=True)
class Rewriter:
    """Everything that decides the fixed graph. The same steps come in the same order each time."""

    source: Path
    profile: Profile
    settings: FixSettings
    rules: Sequence[Rule | GraphFunction]
    """With those that are switched off."""
    folder: Path

    def write(self, target: Path, max_steps: int | None = None) -> Rewritten:
        """With `max_steps`, it stops there, or at the end of the function that gets there."""
        document, earlier = self._after_functions(max_steps)
        declare_inputs(document.graph, self.profile)
        rules = [rule for rule in self.rules if isinstance(rule, Rule)]
        on = [rule for rule in rules if rule.name not in self.settings.disable]
        off = [rule for rule in rules if rule.name in self.settings.disable]
        driver = Driver(Context(document.graph, self.profile, self.settings), on, max_steps, earlier)
        driver.run()
        if max_steps is None and (blockers := find_blockers(driver, off)):
            raise ConversionError(*blockers)
        write_graph(document, target)
        nodes = list(document.graph.walk())
        native = tuple(sorted({node.op for node in nodes if is_native(node)}))
        return Rewritten(driver.steps, native, Counter(node.op for node in nodes), unread_warnings(document.graph))

    def _after_functions(self, max_steps: int | None) -> tuple[Document, list[RuleStep]]:
        model, weights = onnx.load(self.source, load_external_data=False), WeightReader(self.source.parent)
        steps: list[RuleStep] = []
        for rule in self.rules:
            if max_steps is not None and len(steps) >= max_steps:
                break
            if isinstance(rule, GraphFunction) and rule.name not in self.settings.disable:
                model, changes = apply_function(rule, model, weights, self.profile, self.folder)
                steps += changes
        return read_model(model, weights), steps


def fix_graph(
    source: Path,
    target: Path,
    profile: Profile,
    settings: FixSettings,
    references: Path | None,
    folder: Path,
    classic: Path | None = None,
) -> FixResult:
    """Writes `target`, and `classic` if classic TensorRT has a better graph. `folder` holds the user's own rules."""
    rewriter = Rewriter(source, profile, settings, all_rules(settings, folder), folder)
    progress.note("applying rules")
    portable = rewriter.write(target)
    steps = portable.steps
    check = _checked(rewriter, target, steps, references)
    narrowed = float64_warnings(steps) if references else ()
    result = FixResult(check, _firings(steps), (*narrowed, *portable.warnings))
    is_wanted = settings.target == "portable" and settings.native_operators and any(step.is_native for step in steps)
    if classic is None or not is_wanted or check.status == "failed":
        return result
    try:
        return _with_classic_graph(result, portable, rewriter, classic, references)
    except ConversionError as error:
        remove_graph(classic)
        return replace(result, warnings=(*result.warnings, portable_instead("", error.diagnostics[0])))


def _with_classic_graph(
    result: FixResult, portable: Rewritten, rewriter: Rewriter, path: Path, references: Path | None
) -> FixResult:
    progress.note("applying rules for classic TensorRT")
    rewriter = replace(rewriter, settings=rewriter.settings.model_copy(update={"target": CLASSIC_TARGET}))
    classic = rewriter.write(path)
    # A mask whose size was removed needs no NonZero, but is still spared the CumSum that stood in for one.
    if not classic.native and classic.operators["CumSum"] >= portable.operators["CumSum"]:
        remove_graph(path)
        return result
    check = _checked(rewriter, path, classic.steps, references)
    if check.status == "failed":
        raise ConversionError(first_error(check))
    return replace(result, check=with_classic(result.check, check), native=classic.native)


def _checked(rewriter: Rewriter, graph: Path, steps: list[RuleStep], references: Path | None) -> Check:
    if references is None:
        return Check("fix", "fp32", "not_run", "there are no reference outputs")
    if data_file(graph).exists():
        # The graph is full of cycles, and ONNX Runtime is about to load its large weights again.
        gc.collect()
    progress.note("comparing the fixed graph with the reference outputs")
    exported = ExportedGraph(rewriter.source, rewriter.profile)
    result = replay(graph, [each for each in load_references(references) if each.is_replayed_by_fix], exported=exported)
    check = _as_check(result)
    if result.mismatches:
        check = replace(check, errors=(_blame(rewriter, steps, result, exported, graph.parent),))
    return check


def check_fix(graph: Path, references: Path, exported: Path | None = None, classic: Path | None = None) -> Check:
    source = ExportedGraph(exported) if exported and exported.exists() else None
    check = _as_check(replay(graph, load_references(references), exported=source))
    return with_classic(check, check_fix(classic, references, exported)) if classic else check


def _as_check(result: Replay) -> Check:
    figures = {"compared": result.compared, "largest_error": result.largest_error}
    if result.mismatches:
        errors = tuple(Diagnostic(f"in the fixed graph, {_describe(mismatch)}") for mismatch in result.mismatches[:3])
        return Check("fix", "fp32", "failed", _describe(result.mismatches[0]), figures, errors)
    if not result.compared:
        return Check("fix", "fp32", "not_run", "no reference has values", figures)
    summary = f"matches on {result.compared} probes, to {result.largest_error:.1e} of the largest value"
    if result.tied:
        summary += f"; rounding alone decides {result.tied} more"
    return Check("fix", "fp32", "passed", summary, figures)


def _describe(mismatch: Mismatch) -> str:
    return f"at {mismatch.reference.label}, {mismatch.problem}"


def _blame(
    rewriter: Rewriter, steps: list[RuleStep], failure: Replay, source: ExportedGraph, scratch: Path
) -> Diagnostic:
    """Finds the first step after which the graph is wrong, by bisection."""

    def replay_after(count: int) -> Replay:
        progress.note(f"looking for the rule at fault: trying the first {count} of {len(steps)} rewrites")
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            rewriter.write(Path(folder, "partial.onnx"), count)
            return replay(Path(folder, "partial.onnx"), [mismatch.reference], exported=source)

    # ONNX Runtime may be unable to load what was exported, until some rule has replaced an operator in it.
    mismatch = failure.mismatches[0]
    exported = replay_after(0)
    if (exported.loaded and exported.mismatches) or not steps:
        return Diagnostic(f"the graph is wrong before any rule is applied: {_describe(mismatch)}")
    if not exported.loaded and not failure.loaded:
        return Diagnostic(f"the fixed graph cannot be checked: {mismatch.problem}")

    def is_wrong(count: int) -> bool:
        result = replay_after(count)
        return bool(result.mismatches) and (result.loaded or exported.loaded)

    suspect = _opening_at_fault(steps, is_wrong) if mismatch.does_not_run else None
    step = suspect or steps[bisect_left(range(1, len(steps)), True, key=is_wrong)]
    if refusal := float64_refusal(step, _describe(mismatch)):
        return refusal
    if mismatch.does_not_run and step.rule in _RUNS_BOTH_SIDES:
        return _both_sides_refusal(step, mismatch)
    notes = [f"it rewrote the {step.operator} node {step.node!r}"]
    if isinstance(step.rule, GraphFunction) and len(own := [s for s in steps if s.rule is step.rule]) > 1:
        lines = ", ".join(map(str, _first_lines(own))) or "no known line"
        notes.append(f"that is the first of {len(own)} nodes that it changed in one call, at {lines}")
    return rule_fault(step.rule, _source_of(step), f"changes the result: {_describe(mismatch)}", *notes).diagnostics[0]


def _opening_at_fault(steps: list[RuleStep], is_wrong_after: Callable[[int], bool]) -> RuleStep | None:
    """Among thousands of steps, the few that open an If are the likely cause of a graph that does not run."""
    openings = [index for index, step in enumerate(steps) if step.rule in _RUNS_BOTH_SIDES]
    found = bisect_left(openings, True, key=lambda index: is_wrong_after(index + 1))
    return steps[openings[found]] if found < len(openings) and not is_wrong_after(openings[found]) else None


def _both_sides_refusal(step: RuleStep, mismatch: Mismatch) -> Diagnostic:
    """Keeping the If would only hide it from the checks: TensorRT works out the shapes of both sides even so."""
    message = "a side of this branch fails where the model does not take it, and TensorRT needs both sides to run"
    advice = "let both sides take every input: pad or clamp what may be too short, and choose with `torch.where`"
    return Diagnostic(message, _source_of(step), (f"with both sides run, {_describe(mismatch)}",), advice)


def _source_of(step: RuleStep) -> SourceLine | None:
    return decode(step.metadata.get(SOURCE_KEY, ""))


def _firings(steps: list[RuleStep]) -> tuple[Firing, ...]:
    by_rule: dict[str, list[RuleStep]] = {}
    for step in steps:
        by_rule.setdefault(step.rule.name, []).append(step)
    return tuple(Firing(name, len(own), _first_lines(own)) for name, own in by_rule.items())


def _first_lines(steps: list[RuleStep]) -> tuple[SourceLine, ...]:
    lines: dict[str, SourceLine] = {}
    for step in {step.metadata.get(SOURCE_KEY): step for step in steps}.values():
        if len(lines) < _SOURCES_KEPT and (source := _source_of(step)):
            lines.setdefault(str(source), source)
    return tuple(lines.values())
