"""Takes a model that is already ONNX. The file as ONNX Runtime runs it stands in for PyTorch."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnx_ir.passes.common as passes

from ...checks.compare import compare_outputs
from ...config import Config
from ...config.profile import TensorSpec
from ...errors import ConversionError, Diagnostic, InputError
from ...graph import provenance
from ...graph.arrays import Feed
from ...graph.cpu_runner import GraphRunError, GraphRunner
from ...graph.work import work_of_graph
from ...store.structure import Structure
from ..diagnose.source_lines import SourceFinder
from ..evidence.candidate import Candidate
from ..evidence.edge_probes import add_edge_probes
from ..evidence.first_call import first_answer
from ..evidence.of_samples import rejected_sizes, sampled_evidence
from ..evidence.probing import ModelRaised, Probe, ProbeSet, ReferenceModel
from ..evidence.weak_evidence import weak_evidence
from ..libraries import detector_in_onnx
from ..model.output_names import OutputError, choose_outputs
from ..noise.onnx_draws import random_nodes, refusals, replace_draws
from ..postprocess.head import with_stated_classes
from ..sizes.space import SizeSpace
from ..to_onnx.frames import prepend_preprocessing
from ..to_onnx.interface import declared_shape, name_interface, write
from .captured import Captured


def capture_onnx(file: Path, config: Config, graph: Path, scratch: Path) -> tuple[Captured, ProbeSet, Structure]:
    where = config.where("model", "file")
    original, model = _runner(file, config), ir.load(file)
    config = with_stated_classes(config, detector_in_onnx(model.metadata_props))
    inputs, outputs = _match_inputs(model, config), _choose_outputs(model, config)
    _keep_source_lines(model, SourceFinder(config.folder))
    passes.InlinePass()(model)
    _load_weights_of_bodies(model)
    passes.RemoveUnusedNodesPass()(model)
    prepend_preprocessing(model.graph, config)
    name_interface(model, config.profile, list(outputs))
    reference, draws_replaced = file, bool(config.export.noise and random_nodes(model))
    if draws_replaced:
        config = replace_draws(model, config, scratch)
    if draws_replaced or config.preprocess:
        write(model, reference := scratch / "reference.onnx")
        original = _runner(reference, config)
        inputs, outputs = {spec.name: spec.name for spec in config.profile.inputs}, {name: name for name in outputs}

    def run(feed: Feed) -> Feed:
        try:
            result = original.run({inputs[name]: array for name, array in feed.items()})
        except GraphRunError as error:
            raise ModelRaised(str(error), where) from None
        return {name: result[own] for name, own in outputs.items()}

    def work(feed: Feed) -> float:
        return work_of_graph(reference, {inputs[name]: array for name, array in feed.items()})

    # The same runtime runs the same operators on both sides, so rounding excuses nothing.
    probes = ProbeSet(config, ReferenceModel(run, work, jittered=lambda feed, amplitude, seed: None))
    draws = [] if draws_replaced else random_nodes(model)
    if any(node.op_type != "Dropout" and node.graph is not model.graph for node in draws):
        raise ConversionError(*refusals(draws, config))  # on a side that the probes may never take
    _refuse_noise(draws, [first_answer(probes, config)], probes, config)
    probes.add_planned(without_guards=True)
    _refuse_noise(draws, probes.answered, probes, config)
    add_edge_probes(probes, model)
    candidate = Candidate(model, graph, scratch)
    if failures := candidate.failures(probes.all, probes):
        if draws:
            raise ConversionError(*refusals(draws, config))
        message = f"{file.name} gives other results when it is run again at {failures[0].probe.label}"
        raise ConversionError(Diagnostic(message, where, (failures[0].problem,)))
    evidence = sampled_evidence(probes, "an ONNX file has no guards, and is its own reference")
    rejected = rejected_sizes(probes, SizeSpace(config.profile), [])
    captured = Captured(candidate, "onnx", evidence, (), (*rejected, *weak_evidence(probes, where)), tuple(rejected))
    return captured, probes, {"dict": {name: {"tensor": name} for name in outputs}}


def _runner(file: Path, config: Config) -> GraphRunner:
    try:
        return GraphRunner(file)
    except GraphRunError as error:
        message = f"ONNX Runtime cannot load {file.name}, so there is nothing to check an engine against"
        notes = (str(error).replace(str(file), file.name),)
        raise ConversionError(Diagnostic(message, config.where("model", "file"), notes)) from None


def _refuse_noise(draws: list[ir.Node], answered: list[Probe], probes: ProbeSet, config: Config) -> None:
    """Two sessions of a seeded operator agree with each other, so it is the same session that runs again."""
    for probe in answered if draws else ():
        again = probes.call(probe.sizes, probe.inputs, probe.origin)
        if again.raised or compare_outputs(again.outputs, probe.outputs).problem:
            raise ConversionError(*refusals(draws, config))


def _match_inputs(model: ir.Model, config: Config) -> dict[str, str]:
    """The file's name for each of the config's inputs. The graph's inputs are put in the config's order."""
    own = {value.name or "": value for value in model.graph.inputs if value.name not in model.graph.initializers}
    specs = config.model_inputs
    if len(own) != len(specs):
        message = f"the ONNX file takes {', '.join(own)}, and the config gives {', '.join(s.name for s in specs)}"
        raise InputError(Diagnostic(message, config.where("inputs")))
    order = [spec.name for spec in specs] if own.keys() == {spec.name for spec in specs} else list(own)
    for spec, name in zip(specs, order, strict=True):
        _check_input(own[name], spec, config)
    model.graph.inputs.clear()
    model.graph.inputs.extend(own[name] for name in order)
    return {spec.name: name for spec, name in zip(specs, order, strict=True)}


def _check_input(value: ir.Value, spec: TensorSpec, config: Config) -> None:
    where, declared = config.where("inputs", spec.name), declared_shape(spec.shape, config.profile)
    dtype = value.dtype.numpy() if value.dtype is not None else None
    mismatch = f"{spec.name} is {dtype}{value.shape} in the ONNX file, and {spec.dtype}{declared} in the config"
    if dtype != np.dtype(spec.dtype) or (value.shape is not None and len(value.shape) != len(declared)):
        raise InputError(Diagnostic(mismatch, where))
    for saved, size in zip(value.shape or (), declared, strict=False):
        if isinstance(saved, int) and saved > 0 and saved != size:
            if isinstance(size, int):
                raise InputError(Diagnostic(mismatch, where))
            advice = f"export it again with that axis dynamic, give the PyTorch model instead, or write {saved}"
            raise ConversionError(Diagnostic(f"{size} is declared dynamic, but {mismatch}", where, help=advice))


def _choose_outputs(model: ir.Model, config: Config) -> dict[str, str]:
    """The file's name for each of the engine's outputs. The others are removed from the graph."""
    own = {value.name or "": value for value in model.graph.outputs}
    try:
        chosen = choose_outputs([(name,) for name in own], config.outputs, [s.name for s in config.profile.inputs])
    except OutputError as error:
        raise InputError(Diagnostic(str(error), config.where("outputs"))) from None
    model.graph.outputs.clear()
    model.graph.outputs.extend(own[str(path[0])] for path in chosen)
    return {name: str(path[0]) for path, name in chosen.items()}


def _load_weights_of_bodies(model: ir.Model) -> None:
    """They are saved inside the graph, which will not lie beside the user's data file."""
    for body in model.graph.subgraphs():
        for value in body.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = ir.tensor(value.const_value.numpy())


def _keep_source_lines(model: ir.Model, sources: SourceFinder) -> None:
    for node in model.graph.all_nodes():
        if source := sources.in_traceback(node.metadata_props.pop("pkg.torch.onnx.stack_trace", "")):
            node.metadata_props.setdefault(provenance.SOURCE_KEY, provenance.encode(source))
