"""Writes the fixed graph in one precision."""

from __future__ import annotations

import gc
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .. import progress
from ..checks import padding
from ..checks.check import Check
from ..checks.classic import first_error, portable_instead, with_classic
from ..checks.criteria import Criteria
from ..checks.references import Reference, load_references, typical
from ..config import Config, Precision
from ..config.fix_section import FixSettings
from ..errors import ConversionError, Diagnostic
from ..graph.builder import Context
from ..graph.files import Document, write_graph
from ..graph.onnx_files import link_graph, remove_graph
from ..graph.operators import EXACT
from ..graph.passes import copy_document, make_names_unique
from ..graph.shapes import declare_inputs
from ..graph.shapes.declared import read_declared
from ..surgery import mend_rejected, rejections
from ..surgery.native import CLASSIC_TARGET, is_native
from .carry_over import carried_over, shared_nodes
from .check import SCALES_KEY, Checked, checked, scored
from .edges import finite_on_edges
from .measure.carried import stored_state, with_carried_data
from .measure.emulate import RunError
from .measure.samples import DataSplit, first_samples, split_data, without_repeats
from .measure.trace import LayerError, error_by_layer
from .plan import Choice, Plan, make_plan, source_of_scales
from .prepare import fold_remaining_norms, raise_opset
from .search.goal import Goal
from .search.keep import kept_precisions, pinning_lines
from .search.search import Search

FEW_SAMPLES = 16


@dataclass(frozen=True)
class PrecisionResult:
    check: Check | None = None
    """None for fp32, which is the fixed graph itself."""
    figures: dict[str, Any] = field(default_factory=dict)
    """How the graph was chosen, as JSON values."""
    pinned: tuple[str, ...] = ()
    """Config lines that repeat the search's choice. Empty when it moved nothing."""
    layers: tuple[LayerError, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class _Prepared:
    """A fixed graph that is ready to be typed."""

    fixed: Path
    exact: Document
    precision: Precision
    config: Config
    settings: FixSettings
    passed: set[tuple[str, str]]
    """What `fix` let by, for its own target or by bounds that its rules stated and the file does not hold."""

    def typed(self, plan: Plan, choice: Choice) -> Document:
        typed = plan.typed(choice)
        if blockers := mend_rejected(Context(typed.graph, self.config.profile, self.settings), self.passed):
            raise ConversionError(*blockers)
        return typed

    def write_and_check(self, plan: Plan, target: Path, references: Path, choice: Choice) -> Checked:
        write_graph(self.typed(plan, choice), target)
        # The graphs are full of cycles, and the check is about to load the weights again.
        gc.collect()
        return checked(self.fixed, target, self.precision, references, self.config.verify)


@dataclass(frozen=True)
class _Chosen:
    """What was decided for the portable graph, and what it was judged by."""

    plan: Plan
    choice: Choice
    goal: Goal
    kept: dict[str, Precision]


def write_precision(
    fixed: Path,
    target: Path,
    precision: Precision,
    config: Config,
    references: Path,
    classic: tuple[Path, Path] | None = None,
    try_build: Callable[[Path], None] | None = None,
) -> PrecisionResult:
    """`classic` is the fixed graph for classic TensorRT, and where to write that in this precision.

    `try_build` raises where TensorRT cannot build a graph. It is asked before a search begins.
    """
    if precision == "fp32":
        link_graph(fixed, target)
        if classic:
            link_graph(*classic)
        return PrecisionResult()
    stored = load_references(references)
    if not typical(stored):
        advice = "raise `verify.reference_megabytes` or `verify.reference_seconds`"
        raise ConversionError(Diagnostic(f"{precision} needs reference values, and none were stored", help=advice))
    with TemporaryDirectory(prefix=".precision-", dir=target.parent) as name:
        if config.data and (state := stored_state(references, stored)):
            config = with_carried_data(config, _read(fixed), state, Path(name) / "carried")
        if config.quick:
            config = _without_search(config)
        result, chosen = _write(fixed, target, precision, config, references, Path(name), try_build)
        assert result.check
        if classic is None or result.check.status == "failed":
            return result
        try:
            of_classic = _write_classic(*classic, chosen, references, Path(name))
            return replace(result, check=with_classic(result.check, of_classic))
        except ConversionError as error:
            remove_graph(classic[1])
            warning = portable_instead(precision, error.diagnostics[0])
            return replace(result, warnings=(*result.warnings, warning))


def _without_search(config: Config) -> Config:
    changes = {"search": False, "target": None, "samples": min(config.calibration.samples, FEW_SAMPLES)}
    return replace(config, calibration=config.calibration.model_copy(update=changes))


def _read(fixed: Path) -> Document:
    exact = read_declared(fixed)
    make_names_unique(exact.graph)
    return exact


def _prepare(
    fixed: Path, exact: Document, precision: Precision, config: Config, kept: dict[str, Precision], target: str
) -> _Prepared:
    """`target` is never `fix.target`, which neither this stage's key nor an output folder holds."""
    scales = source_of_scales(exact.graph, precision, config)
    settings = config.fix.model_copy(update={"target": target})
    declare_inputs(exact.graph, config.profile)
    fold_remaining_norms(Context(exact.graph, config.profile, settings), kept)
    passed = rejections(exact.graph, target)
    raise_opset(exact.graph, precision)
    _add_metadata(exact, scales, padding.mask_inputs(config) if scales else "")
    return _Prepared(fixed, exact, precision, config, settings, passed)


def _write_classic(fixed: Path, target: Path, chosen: _Chosen, references: Path, scratch: Path) -> Check:
    """With the portable graph's choice. It is calibrated and searched by itself only where that will not do."""
    config, goal, precision = chosen.plan.config, chosen.goal, chosen.goal.criteria.precision
    progress.note(f"writing the {precision} graph for classic TensorRT")
    prepared = _prepare(fixed, _read(fixed), precision, config, chosen.kept, CLASSIC_TARGET)
    exact = prepared.exact
    shared = shared_nodes(chosen.plan.exact.graph, exact.graph)
    low = chosen.plan.low(chosen.choice.to_fp32) & shared.keys()
    plan = carried_over(chosen.plan, copy_document(exact), shared, low)
    if plan and not (goal.target and goal.accuracy(plan.typed(chosen.choice)).misses):
        check = prepared.write_and_check(plan, target, references, chosen.choice).check
        if check.status != "failed":
            return check
    # In 16 bits the plugins round their coordinates, and each partial sum.
    kept = {name: wanted for name, wanted in chosen.kept.items() if name in shared}
    kept.update((node.name, "fp32") for node in exact.graph.walk() if is_native(node))
    stored = load_references(references)
    plan = finite_on_edges(make_plan(exact, precision, config, kept, stored), stored)
    _, check = Search(plan, goal, scratch).choose(partial(prepared.write_and_check, plan, target, references))
    if check.status == "failed":
        raise ConversionError(first_error(check))
    return check


def _write(
    fixed: Path,
    target: Path,
    precision: Precision,
    config: Config,
    references: Path,
    scratch: Path,
    try_build: Callable[[Path], None] | None,
) -> tuple[PrecisionResult, _Chosen]:
    exact, stored = _read(fixed), load_references(references)
    kept = kept_precisions(exact.graph, config)
    prepared = _prepare(fixed, exact, precision, config, kept, "portable")
    scales, mask = (exact.metadata.get(key, "") for key in (SCALES_KEY, padding.METADATA_KEY))
    criteria = Criteria.of(exact, precision, config.verify)

    split, judged = split_data(exact, config, scratch / "held-out.npz"), scored(stored, scales)
    judged = without_repeats(judged)
    goal = Goal(config, criteria, split.held_out or judged, judged)
    plan = finite_on_edges(make_plan(exact, precision, config, kept, stored), stored)

    def require_build() -> None:
        """A failure that the fixed graph does not share may be one that the search steers round."""
        if try_build:
            progress.note("trying a build before the search")
            write_graph(prepared.typed(plan, Choice()), trial := scratch / target.name)
            try:
                try_build(trial)
            except ConversionError:
                try_build(fixed)

    search = Search(plan, goal, scratch, require_build)
    choice, check = search.choose(partial(prepared.write_and_check, plan, target, references))

    figures = _figures(plan, choice, split)
    if scales:
        figures["scales"] = scales
    if split.held_out_count:
        figures["held_out"] = search.accuracy(choice).figures
    reasons = plan.not_quantised | plan.not_half | dict.fromkeys(choice.moved, "moved up to meet the target")
    sample = next(first_samples(config.profile, (reference.inputs() for reference in goal.held_out), 1))
    layers: tuple[LayerError, ...] = ()
    with suppress(RunError):  # the check reports it
        layers = error_by_layer(exact, prepared.typed(plan, choice), sample, mask, reasons)
    warnings = tuple(_warnings(plan, precision, scales, split, stored))
    return PrecisionResult(check, figures, _pinned(plan, choice), layers, warnings), _Chosen(plan, choice, goal, kept)


def _add_metadata(exact: Document, scales: str, mask: str) -> None:
    """What the checks need to know, since they have only the file."""
    outputs = zip(exact.header.graph.output, exact.graph.outputs, strict=True)
    padded = {info.name: axes for info, value in outputs if (axes := padding.followers(exact.graph, mask, value))}
    entries = {SCALES_KEY: scales, padding.METADATA_KEY: mask, padding.OUTPUTS_KEY: padded and json.dumps(padded)}
    for key, value in entries.items():
        if value:
            exact.header.metadata_props.add(key=key, value=value)


def _figures(plan: Plan, choice: Choice, split: DataSplit) -> dict[str, Any]:
    moved = choice.moved
    places = {node.name: node.source for node in plan.exact.graph.walk() if node.name in moved}
    return {
        "calibration_samples": split.calibration_count,
        "held_out_samples": split.held_out_count,
        "kept_in_fp32": dict(Counter(reason.partition(":")[0] for _, reason in sorted(plan.not_half.items()))),
        "moved": [
            {
                "node": name,
                "module": place.module if place else "",
                "source": str(place or ""),
                "precision": moved[name],
            }
            for name, place in places.items()
        ],
    }


def _pinned(plan: Plan, choice: Choice) -> tuple[str, ...]:
    names = {node.name for node in plan.exact.graph.walk()}
    moves = {node.name for node in plan.exact.graph.walk() if node.op in EXACT}  # they round nothing in either type
    bystanders: dict[Precision, set[str]] = {
        "fp32": (names - plan.low(choice.to_fp32)) | moves,
        "fp16": names.difference(plan.not_half, plan.layers),
    }
    return pinning_lines(plan.exact.graph, plan.config, choice.moved, bystanders)


def _warnings(
    plan: Plan, precision: Precision, scales: str, split: DataSplit, stored: list[Reference]
) -> Iterator[Diagnostic]:
    config, count = plan.config, split.calibration_count + split.held_out_count
    if config.data is None and all(reference.origin != "data" for reference in stored):
        advice = "add `data:` to the config: real inputs can reach far larger values than noise does"
        yield Diagnostic(f"{precision} ranges and errors were measured on random probes only", help=advice)
    if scales == "data" and count < FEW_SAMPLES:
        notes = () if split.held_out_count else ("none could be held out, so the accuracy is likely overstated",)
        message = f"{precision} was calibrated with only {count} {'sample' if count == 1 else 'samples'}"
        yield Diagnostic(message, config.where("data"), notes, f"give at least {FEW_SAMPLES}; a few hundred are better")
    if scales in ("data", "weights") and not plan.layers:
        causes = sorted({reason for name, reason in plan.not_quantised.items() if name not in plan.not_half})
        yield Diagnostic(f"no Conv, MatMul or Gemm can run in {precision}, so the graph is fp16", notes=tuple(causes))
