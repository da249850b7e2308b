"""The export stage: a model becomes an ONNX graph, and its own outputs become the reference for every check."""

from __future__ import annotations

import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .checks.check import Check
from .config import Config
from .config.profile import Dim, TensorSpec, describe
from .errors import ConversionError, Diagnostic, InputError
from .progress import note
from .store.source_module import SourceModule
from .store.state import StatePair, state_file_beside
from .store.structure import Structure

if TYPE_CHECKING:
    from .capture.evidence.probing import ProbeSet
    from .capture.exporters.captured import Captured
    from .capture.extensions.substitutes import StandIn, Substitutes
    from .checks.state import CarriedState


@dataclass(frozen=True)
class ExportResult:
    check: Check
    outputs: tuple[TensorSpec, ...]
    structure: Structure
    exporter: str
    evidence: dict[str, Any]
    lowerings: tuple[str, ...]
    warnings: tuple[Diagnostic, ...]
    stand_ins: tuple[StandIn, ...] = ()
    added_inputs: tuple[TensorSpec, ...] = ()
    """State and noise, which the engine takes after the declared inputs."""
    added_dims: dict[str, Dim] = field(default_factory=dict)
    state: tuple[StatePair, ...] = ()
    source_module: SourceModule | None = None


def export_model(config: Config, graph: Path, references: Path, module: Any = None) -> ExportResult:
    """This runs the user's code. A graph that is wrong on a probe is a ConversionError."""
    from .capture.postprocess.appending import with_detections
    from .capture.to_onnx.interface import last_line, write
    from .capture.to_onnx.interface_report import output_specs, refuse_changing_outputs, refuse_static_dimensions
    from .capture.to_onnx.padded_outputs import pad_outputs
    from .data.ranges import range_warnings

    with tempfile.TemporaryDirectory(dir=graph.parent, prefix=".variants-") as scratch:
        try:
            captured, probes, structure = _capture(config, graph, Path(scratch), module)
        except ConversionError as error:
            _keep_wrong_graph(error, graph)
            raise
        refuse_static_dimensions(probes, captured)
        refuse_changing_outputs(probes, last_line(captured.candidate.model))
        largest = max(captured.candidate.compare(probe).error for probe in probes.answered)
        if config.postprocess:
            captured, structure = with_detections(captured, probes, structure, graph, Path(scratch))
        captured.candidate.promote()
    if config.export.pad_outputs:
        structure = pad_outputs(captured.candidate.model, probes, structure, probes.config)
        write(captured.candidate.model, graph)
    probes.write(references)
    if config.export.pad_outputs and (padded := check_export(graph, references)).errors:
        raise ConversionError("the graph differs from PyTorch once its outputs are padded", *padded.errors)
    if probes.state:
        _refuse_drift(graph, references)
    evidence = captured.evidence
    return ExportResult(
        _passed(len(probes.answered), largest, evidence["shape_only_sizes"], evidence["summary"]),
        output_specs(probes),
        structure,
        captured.exporter,
        evidence,
        captured.lowerings,
        (*range_warnings(config, probes.data), *captured.warnings),
        captured.stand_ins,
        probes.profile.inputs[len(config.profile.inputs) :],
        {name: dim for name, dim in probes.profile.dims.items() if name not in config.profile.dims},
        _write_state(probes.state, state_file_beside(references)) if probes.state else (),
        captured.source,
    )


def _capture(config: Config, graph: Path, scratch: Path, live: Any) -> tuple[Captured, ProbeSet, Structure]:
    from .capture.exporters.onnx_source import capture_onnx
    from .capture.extensions.substitutes import with_substitutes
    from .capture.loading import LoadedModel, chosen_part, load_model

    def capture(substitutes: Substitutes) -> tuple[Captured, ProbeSet, Structure]:
        if live is None:
            note("loading the model")
        loaded = (
            load_model(config)
            if live is None
            else LoadedModel(chosen_part(live, config) if config.model.module else live)
        )
        substitutes.adopt(loaded.model)
        if isinstance(loaded.model, Path):
            _require_declared_state(config)
            captured, probes, structure = capture_onnx(loaded.model, config, graph, scratch)
        else:
            captured, probes, structure = _capture_module(loaded.model, config, graph, scratch)
        stand_ins = substitutes.account()
        warnings = (*loaded.warnings, *substitutes.warnings, *captured.warnings)
        return replace(captured, warnings=warnings, stand_ins=stand_ins), probes, structure

    return with_substitutes(config, capture, may_reload=live is None)


def _capture_module(model: Any, config: Config, graph: Path, scratch: Path) -> tuple[Captured, ProbeSet, Structure]:
    from .capture.exporters.modules import capture_module
    from .capture.survey.convertible_parts import name_convertible_parts

    def export_part(part: Any, own: Config) -> None:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        capture_module(part, own, folder / graph.name, folder)

    started = time.monotonic()
    try:
        return capture_module(model, config, graph, scratch)
    except ConversionError as refusal:
        # The search must not run into the time limit, which would lose the refusal.
        if not config.quick and time.monotonic() - started < config.export.timeout / 30:
            name_convertible_parts(refusal, model, config, export_part)
        raise


def _require_declared_state(config: Config) -> None:
    inputs = {spec.name for spec in config.profile.inputs}
    if config.state and not (isinstance(config.state, dict) and inputs.issuperset(config.state)):
        message = "an ONNX file keeps no state of its own, so `state` must name some of its `inputs`"
        advice = "map each such input to the output that feeds it, as in `state: {hidden: next_hidden}`"
        raise InputError(Diagnostic(message, config.where("state"), help=advice))


def _write_state(state: CarriedState, file: Path) -> tuple[StatePair, ...]:
    """The file gets the first values that no one finite number fills."""
    import numpy as np

    from .graph.arrays import save_arrays

    pairs, arrays = [], {}
    for name, output in state.pairs.items():
        values = np.unique(state.first.get(name, 0))
        if len(values) == 1 and np.isfinite(values[0]):
            pairs.append(StatePair(name, output, (values[0] + 0).item()))
        else:
            pairs.append(StatePair(name, output, None))
            arrays[name] = state.first[name]
    if arrays:
        save_arrays(file, arrays)
    return tuple(pairs)


def _refuse_drift(graph: Path, references: Path) -> None:
    from .checks.references import load_references
    from .checks.replay import ExportedGraph, drift
    from .graph.cpu_runner import GraphRunner

    note("running the sequence of calls on the graph's own state")
    for wrong in drift(GraphRunner(graph), load_references(references), ExportedGraph(graph)):
        raise ConversionError(Diagnostic(f"at {wrong.reference.label}, {wrong.problem}"))


def _keep_wrong_graph(error: BaseException | None, graph: Path) -> None:
    """With the input that shows it, under the inputs' names, and PyTorch's answer under `expected/`."""
    from .capture.diagnose.mismatch import WrongGraph
    from .capture.to_onnx.interface import write
    from .graph.arrays import save_arrays

    while error and not isinstance(error, WrongGraph):
        error = error.__cause__
    if isinstance(error, WrongGraph):
        write(error.model, graph)
        arrays = error.probe.inputs | {f"expected/{name}": x for name, x in error.probe.outputs.items()}
        save_arrays(graph.with_name(graph.name.removesuffix(".onnx") + ".failing_input.npz"), arrays)


def check_export(graph: Path, references: Path) -> Check:
    """The same comparison from the stored references, with no PyTorch."""
    import onnx

    from .checks.references import load_references
    from .checks.replay import replay
    from .graph.provenance import source_named_in

    stored = load_references(references)
    result = replay(graph, stored)
    if not result.mismatches:
        return _passed(result.compared, result.largest_error, [r.sizes for r in stored if not r.has_values])
    nodes = onnx.load(graph, load_external_data=False).graph if result.compared else onnx.GraphProto()
    errors = tuple(
        Diagnostic(f"at {wrong.reference.label}, {wrong.problem}", source_named_in(wrong.problem, nodes))
        for wrong in result.mismatches
    )
    summary = f"differs from PyTorch on {len(errors)} of {result.compared} probes"
    return Check("export", "fp32", "failed", summary, {"probes": result.compared}, errors)


def _passed(probes: int, error: float, shape_only: list[Any], evidence: str = "") -> Check:
    parts = [f"{probes} probes, largest error {error:.1e}", evidence]
    if shape_only:
        parts.append(f"by shape alone at {' and at '.join(map(describe, shape_only))}")
    figures = {"probes": probes, "largest_error": error, "shape_only_sizes": shape_only}
    return Check("export", "fp32", "passed", "; ".join(filter(None, parts)), figures)
