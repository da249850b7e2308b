"""Explains why a graph disagrees with PyTorch."""

from __future__ import annotations

import onnx_ir as ir

from ...checks.compare import compare_outputs
from ...errors import Diagnostic
from ..evidence.candidate import Failure
from ..evidence.probing import ModelRaised, Probe, ProbeSet
from ..model.wrapped import WrappedModel
from ..noise.inputs import ADVICE
from .localise import first_difference
from .refusals import ExporterFault

_SHOWN = 4


class WrongGraph(ExporterFault):
    """It holds the graph and the probe, which the user will want to look at."""

    def __init__(self, model: ir.Model, probe: Probe, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.model, self.probe = model, probe


def refusal_for_mismatch(
    model: ir.Model, failures: list[Failure], wrapped: WrappedModel, probes: ProbeSet, *suspects: Diagnostic
) -> WrongGraph:
    first = next((failure for failure in failures if not failure.tied), failures[0])
    return WrongGraph(model, first.probe, _explain(model, first, failures, wrapped, probes), *suspects)


def _explain(
    model: ir.Model, first: Failure, failures: list[Failure], wrapped: WrappedModel, probes: ProbeSet
) -> Diagnostic:
    where = first_difference(model, wrapped, first) or wrapped.definition
    others = list(dict.fromkeys(failure.probe.label for failure in failures if failure is not first))
    notes = [first.problem, *([f"also differs at {'; '.join(others[:_SHOWN])}"] if others else [])]
    if "NOT_IMPLEMENTED" in first.run_error:
        message = "ONNX Runtime cannot compute this line in its type, so there is nothing to check an engine against"
        return Diagnostic(message, where, (first.problem,), "compute it in float32, and choose a `precision` instead")
    if _is_random(wrapped, first):
        message = "the model gives other results for the same input, so no engine can be checked against it"
        return Diagnostic(message, where, help="" if wrapped.config.export.noise else ADVICE)
    if first.tied:
        notes.append("rounding alone changes the result here, as when scores nearly tie in a sort or at a threshold")
        advice = "use trained weights and real `data`, keep fewer results, or return them before the sort"
        return Diagnostic(
            f"the graph cannot be shown to match PyTorch at {first.probe.label}", where, tuple(notes), advice
        )
    message = f"the exported graph first differs from PyTorch here, at {first.probe.label}"
    return Diagnostic(message, where, tuple(notes), _advice(first, failures, probes))


def _advice(first: Failure, failures: list[Failure], probes: ProbeSet) -> str:
    """Only what the pattern of the failures bears out."""
    if first.probe.origin == "edge":
        return (
            "the graph is right on uniform noise: write this line with other operators, "
            "or narrow the input's `range` if such values never occur"
        )
    wrong_sizes = [failure.probe.sizes for failure in failures]
    padded = any(spec.mask_kind or spec.length_of for spec in probes.profile.inputs)
    if probes.ordinary[0].sizes not in wrong_sizes and first.probe.origin == "random" and not padded:
        return (
            "the graph is right at the size that was traced, so look for a size that left PyTorch, "
            "as into a string, a dict's key or NumPy"
        )
    return ""


def _is_random(wrapped: WrappedModel, failure: Failure) -> bool:
    try:
        return compare_outputs(wrapped.run(failure.probe.inputs), failure.probe.outputs).problem is not None
    except ModelRaised:
        return True
