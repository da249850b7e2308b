"""Writes the fixed graph in one precision."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..checks.check import Check
from ..checks.references import load_references
from ..config import Config, Precision
from ..errors import ConversionError, Diagnostic
from ..graph.provenance import source_of
from .check import check_network, typical
from .files import copy_graph, read_network, write_network
from .measure.samples import first_samples
from .measure.trace import LayerError, error_by_layer
from .search.keep import pinning_lines
from .search.planner import Choice, Planner

_OPSETS = {"fp16": 0, "bf16": 22, "int8": 19, "fp8": 19}
"""Conv takes bf16 from opset 22, and Q/DQ take fp16 and fp8 from 19."""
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
        planner = Planner(read_network(fixed, _OPSETS[precision]), precision, config, stored, Path(scratch))
        choice = planner.choose()
        typed = planner.typed(choice)
        check = check_network(lambda: planner.network, typed, planner.standard, stored)
        moved: dict[str, Precision] = dict.fromkeys(choice.to_half, "fp16")
        moved.update(dict.fromkeys(choice.to_fp32, "fp32"))
        reasons = planner.reasons | dict.fromkeys(moved, "moved up to meet the target")
        sample = next(first_samples(config.profile, (r.inputs() for r in planner.goal.held_out), 1))
        layers = error_by_layer(planner.network, typed, sample, planner.mask, reasons) if check.figures else ()
        figures = _figures(planner, choice, moved)
    write_network(typed, target)
    return PrecisionResult(check, figures, _pinned(planner, choice, moved), layers, tuple(_warnings(planner)))


def _figures(planner: Planner, choice: Choice, moved: dict[str, Precision]) -> dict[str, Any]:
    places = {node.name: source_of(node) for node in planner.network.nodes if node.name in moved}
    figures: dict[str, Any] = {
        "calibration_samples": planner.sample_counts[0],
        "held_out_samples": planner.sample_counts[1],
        "kept_in_fp32": dict(Counter(planner.reasons[name].partition(":")[0] for name in sorted(planner.fp32))),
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
    if planner.scales:
        figures["scales"] = planner.scales
    if planner.sample_counts[1]:
        figures["held_out"] = planner.outcome(choice).figures
    return figures


def _pinned(planner: Planner, choice: Choice, moved: dict[str, Precision]) -> tuple[str, ...]:
    low, names = planner.low(choice.to_fp32), {node.name for node in planner.network.nodes}
    bystanders: dict[Precision, set[str]] = {"fp32": names - low, "fp16": names - planner.fp32 - set(planner.layers)}
    return pinning_lines(planner.network, planner.config, moved, bystanders)


def _warnings(planner: Planner) -> Iterator[Diagnostic]:
    precision, config, count = planner.precision, planner.config, sum(planner.sample_counts)
    if config.data is None and all(reference.origin != "data" for reference in planner.stored):
        advice = "add `data:` to the config: real inputs can reach far larger values than noise does"
        yield Diagnostic(f"{precision} ranges and errors were measured on random probes only", help=advice)
    if planner.scales == "data" and count < FEW_SAMPLES:
        notes = () if planner.sample_counts[1] else ("none could be held out, so the accuracy is likely overstated",)
        message = f"{precision} was calibrated with only {count} sample{'s' * (count != 1)}"
        yield Diagnostic(message, config.where("data"), notes, f"give at least {FEW_SAMPLES}; a few hundred are better")
    if planner.scales in ("data", "weights") and not planner.layers:
        causes = sorted({planner.reasons[name] for name in planner.reasons if name not in planner.fp32})
        yield Diagnostic(f"no Conv, MatMul or Gemm can run in {precision}, so the graph is fp16", notes=tuple(causes))
