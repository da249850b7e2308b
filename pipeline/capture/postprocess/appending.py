"""Adds the suppression to the graph and to the references, so that every later check covers it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ...checks.compare import compare_outputs
from ...checks.detection_ties import aligned
from ...checks.detections import Thresholds
from ...config import Config
from ...config.postprocess_section import BOXES, COUNT, EXTRAS, LABELS, SCORES, NmsSettings
from ...errors import ConversionError, Diagnostic, InputError
from ...graph.arrays import Feed
from ...graph.cpu_runner import GraphRunError
from ...progress import note
from ...store.structure import Structure, tensors_in
from ..evidence.candidate import Candidate
from ..evidence.probing import Probe, ProbeSet
from ..exporters.captured import Captured
from ..to_onnx.added_nodes import emitter_into, source_metadata
from ..to_onnx.interface import name_interface
from .head import Head, HeadFinder
from .nodes import OLDEST_OPSET, Suppression
from .reference import detections_in

_IOU_ROUNDING = 1e-4


def with_detections(
    captured: Captured, probes: ProbeSet, structure: Structure, graph: Path, scratch: Path
) -> tuple[Captured, Structure]:
    """Edits the graph and the probes. The result becomes a dict: the detections, then the model's other outputs."""
    config, plain = probes.config, captured.candidate
    assert config.postprocess
    settings, state = config.postprocess.nms, probes.state.pairs.values() if probes.state else ()
    returned = [name for name in probes.answered[0].outputs if name in tensors_in(structure) and name not in state]
    finder = HeadFinder([{name: p.outputs[name] for name in returned} for p in probes.ordinary], settings, config)
    head = finder.find()
    shapes = _shapes(head, settings)
    _require_free_names(shapes, head, probes)
    _append(plain.model, head, settings, config)

    whole, tied = Candidate(plain.model, graph, scratch), 0
    for probe in list(probes.all):
        if probe.shapes:
            batch = probe.shapes[head.boxes.output][0]
            others = {name: shape for name, shape in probe.shapes.items() if name not in head.outputs}
            probe.shapes = {name: (batch, *shape) for name, shape in shapes.items()} | others
        elif probe.outputs and not _replace_outputs(probe, head, settings, whole, plain, config):
            if probe.origin == "edge":
                probes.all.remove(probe)
                probes.edges_set_aside += 1
            else:
                tied += 1
    probes.varying_axes = {(name, axis) for name, axis in probes.varying_axes if name not in head.outputs}

    warnings = (*captured.warnings, *finder.warnings, *_weak_evidence(probes, tied, settings))
    names = [*shapes, *(name for name in returned if name not in head.outputs)]
    return replace(captured, candidate=whole, warnings=warnings), {"dict": {name: {"tensor": name} for name in names}}


def _shapes(head: Head, settings: NmsSettings) -> dict[str, tuple[int, ...]]:
    """Of each new output, for one image."""
    rows = settings.max_detections
    extras = {EXTRAS: (rows, head.extras.count)} if head.extras else {}
    return {BOXES: (rows, 4), SCORES: (rows,), LABELS: (rows,), COUNT: (), **extras}


def _require_free_names(new: dict[str, tuple[int, ...]], head: Head, probes: ProbeSet) -> None:
    kept = [name for name in probes.answered[0].outputs if name not in head.outputs]
    for name in (*(spec.name for spec in probes.profile.inputs), *kept):
        if name in new or (name == EXTRAS and name in kept):
            kind, key = ("another output", "outputs") if name in kept else ("an input", "inputs")
            message = f"`postprocess.nms` needs the name {name!r}, which {kind} has"
            raise InputError(Diagnostic(message, probes.config.where(key), help=f"rename that one under `{key}`"))


def _append(model: ir.Model, head: Head, settings: NmsSettings, config: Config) -> None:
    graph, opset, where = model.graph, model.opset_imports[""], config.where("postprocess", "nms")
    if opset < OLDEST_OPSET:
        advice = f"export the model with opset {OLDEST_OPSET} or later"
        raise InputError(Diagnostic(f"`postprocess` cannot be written in the model's opset {opset}", where, (), advice))
    own = {value.name or "": value for value in graph.outputs}
    made = Suppression(emitter_into(graph.append, source_metadata(where)), opset, head, settings).detections(own)
    for name, shape in _shapes(head, settings).items():
        made[name].value.dtype = ir.DataType.INT64 if name in (LABELS, COUNT) else ir.DataType.FLOAT
        made[name].value.shape = ir.Shape([None, *shape])
    outputs = {name: term.value for name, term in made.items()}
    outputs |= {name: value for name, value in own.items() if name not in head.outputs}
    graph.outputs.clear()
    graph.outputs.extend(outputs.values())
    name_interface(model, config.profile, list(outputs))
    model.metadata_props.update(Thresholds(settings.score, settings.iou).as_metadata())


def _replace_outputs(
    probe: Probe, head: Head, settings: NmsSettings, whole: Candidate, plain: Candidate, config: Config
) -> bool:
    """Gives the probe the detections in the model's own anchors.

    False where rounding decides which those are. It then gets the graph's, which are shown to be right for anchors
    that agree with the model's.
    """
    note(f"comparing the detections at {probe.label}")
    try:
        got = whole.run(probe.inputs)
    except GraphRunError as error:
        message = f"at {probe.label}, the graph does not run with `postprocess`"
        raise ConversionError(Diagnostic(message, config.where("postprocess"), (str(error),))) from None
    want = detections_in(probe.outputs, head, settings)
    agrees = not compare_outputs(aligned(got, want), want).problem
    if not agrees:
        want = {name: got[name] for name in want}
        if probe.origin != "edge":
            _require_right_for(plain.run(probe.inputs), want, head, settings, probe, config)
    rounding = probe.rounding
    for by_output in (probe.outputs, rounding.exact, rounding.noise):
        for name in head.outputs:
            by_output.pop(name, None)
    rounding.least_scales = {name: scale for name, scale in rounding.least_scales.items() if name not in head.outputs}
    probe.outputs = want | probe.outputs
    return agrees


def _require_right_for(
    anchors: Feed, got: Feed, head: Head, settings: NmsSettings, probe: Probe, config: Config
) -> None:
    """An overlap that meets `iou` to within rounding may go either way, and so may the order of equal scores."""
    wrong = set(range(len(got[COUNT])))
    for shift in (0, -_IOU_ROUNDING, _IOU_ROUNDING):
        want = detections_in(anchors, head, settings.model_copy(update={"iou": settings.iou + shift}))
        ordered = aligned(got, want)
        wrong = {image for image in wrong if compare_outputs(_of(ordered, image), _of(want, image)).problem}
        if not wrong:
            return
    message = f"at {probe.label}, the graph's suppression differs from the reference's for image {min(wrong)}"
    reach = np.abs(head.boxes.of(anchors)[min(wrong)]).max()
    notes = (f"its boxes reach {reach:.3g}, and fp32 cannot compare small boxes beside far larger ones",)
    advice = "clamp the boxes to the image in the model"
    raise ConversionError(Diagnostic(message, config.where("postprocess", "nms"), notes, advice))


def _of(found: Feed, image: int) -> Feed:
    return {name: values[image] for name, values in found.items()}


def _weak_evidence(probes: ProbeSet, tied: int, settings: NmsSettings) -> list[Diagnostic]:
    where, total = probes.config.where("postprocess", "nms"), len(probes.ordinary)
    if not any(probe.outputs[COUNT].any() for probe in probes.ordinary):
        message = f"no probe has a score above {settings.score:g}, so the checks after the export prove little"
        return [Diagnostic(message, where, help="give `data` in which the model finds something")]
    if 2 * tied > total:
        message = f"rounding decides which boxes are kept on {tied} of {total} probes"
        return [Diagnostic(message, where, help="use trained weights and real `data`")]
    return []
