"""Writes the fixed graph in one precision."""

from __future__ import annotations

import gc
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..checks import padding
from ..checks.check import Check
from ..checks.criteria import Criteria
from ..checks.references import Reference, load_references, typical
from ..config import Config, Precision
from ..errors import ConversionError, Diagnostic
from ..graph.builder import Context
from ..graph.files import Document, write_graph
from ..graph.onnx_files import copy_graph
from ..graph.passes import make_names_unique
from ..graph.shapes import declare_inputs
from ..graph.shapes.declared import read_declared
from ..surgery import mend_rejected, rejections
from .check import SCALES_KEY, check_precision, scored
from .edges import finite_on_edges
from .measure.emulate import RunError
from .measure.samples import DataSplit, first_samples, split_data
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


def write_precision(
    fixed: Path, target: Path, precision: Precision, config: Config, references: Path
) -> PrecisionResult:
    if precision == "fp32":
        copy_graph(fixed, target)
        return PrecisionResult()
    stored = load_references(references)
    if not typical(stored):
        advice = "raise `verify.reference_megabytes` or `verify.reference_seconds`"
        raise ConversionError(Diagnostic(f"{precision} needs reference values, and none were stored", help=advice))
    with TemporaryDirectory(prefix=".precision-", dir=target.parent) as scratch:
        result = _write(fixed, target, precision, config, stored, Path(scratch))
    # The graphs are full of cycles, and the check is about to load the weights again.
    gc.collect()
    return replace(result, check=check_precision(fixed, target, precision, references, config.verify))


def _write(
    fixed: Path, target: Path, precision: Precision, config: Config, stored: list[Reference], scratch: Path
) -> PrecisionResult:
    exact = read_declared(fixed)
    make_names_unique(exact.graph)
    scales = source_of_scales(exact.graph, precision, config)
    mask = padding.mask_inputs(config) if scales else ""
    kept = kept_precisions(exact.graph, config)

    # The typed graph must not depend on `fix.target`, which neither this stage's key nor an output folder holds.
    portable = config.fix.model_copy(update={"target": "portable"})
    declare_inputs(exact.graph, config.profile)
    fold_remaining_norms(Context(exact.graph, config.profile, portable), kept)
    # `fix` passed these, for its own target or by bounds that its rules stated and the file does not hold.
    passed = rejections(exact.graph, portable.target)
    raise_opset(exact.graph, precision)
    _add_metadata(exact, scales, mask)
    criteria = Criteria.of(exact, precision, config.verify)

    split, judged = split_data(exact, config, scratch / "held-out.npz"), scored(stored, scales)
    goal = Goal(config, criteria, split.held_out or judged, judged)
    plan = finite_on_edges(make_plan(exact, precision, config, kept, stored), stored)
    search = Search(plan, goal, scratch)
    choice = search.choose()
    typed = plan.typed(choice)
    if blockers := mend_rejected(Context(typed.graph, config.profile, portable), passed):
        raise ConversionError(*blockers)
    write_graph(typed, target)

    figures = _figures(plan, choice, split)
    if scales:
        figures["scales"] = scales
    if split.held_out_count:
        figures["held_out"] = search.accuracy(choice).figures
    reasons = plan.not_quantised | plan.not_half | dict.fromkeys(choice.moved, "moved up to meet the target")
    sample = next(first_samples(config.profile, (reference.inputs() for reference in goal.held_out), 1))
    layers: tuple[LayerError, ...] = ()
    with suppress(RunError):  # the check reports it
        layers = error_by_layer(exact, typed, sample, mask, reasons)
    warnings = tuple(_warnings(plan, precision, scales, split, stored))
    return PrecisionResult(None, figures, _pinned(plan, choice), layers, warnings)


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
    bystanders: dict[Precision, set[str]] = {
        "fp32": names - plan.low(choice.to_fp32),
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
