"""Explains why a graph disagrees with PyTorch."""

from __future__ import annotations

import onnx_ir as ir

from ...checks.compare import compare_outputs
from ...errors import Diagnostic
from ..evidence.candidate import Failure
from ..evidence.probing import ModelRaised
from ..model.wrapped import WrappedModel
from .localise import first_difference

_SHOWN = 4


def explain_mismatch(model: ir.Model, failures: list[Failure], wrapped: WrappedModel) -> Diagnostic:
    first = min(failures, key=lambda failure: sum(array.size for array in failure.probe.inputs.values()))
    where = first_difference(model, wrapped, first) or wrapped.definition
    others = list(dict.fromkeys(failure.probe.label for failure in failures if failure is not first))
    notes = [first.problem, *([f"also wrong at {'; '.join(others[:_SHOWN])}"] if others else [])]
    if "NOT_IMPLEMENTED" in first.run_error:
        message = "ONNX Runtime cannot compute this line in its type, so there is nothing to check an engine against"
        return Diagnostic(message, where, (first.problem,), "compute it in float32, and choose a `precision` instead")
    if any(failure.tied for failure in failures) and not _is_random(wrapped, first):
        notes.append("rounding alone changes the result here, as when scores nearly tie in a sort or at a threshold")
        advice = "use trained weights and real `data`, keep fewer results, or return them before the sort"
        return Diagnostic(
            f"the graph cannot be shown to match PyTorch at {first.probe.label}", where, tuple(notes), advice
        )
    if _is_random(wrapped, first):
        message = "the model gives other results for the same input, so no engine can be checked against it"
        advice = "make the noise an input, or switch it off in eval mode (F.dropout needs training=self.training)"
        return Diagnostic(message, where, help=advice)
    return Diagnostic(
        f"the exported graph first differs from PyTorch here, at {first.probe.label}",
        where,
        tuple(notes),
        "write this line with other operators; a size that is put into a string, a dict or NumPy is frozen unseen",
    )


def _is_random(wrapped: WrappedModel, failure: Failure) -> bool:
    try:
        return compare_outputs(wrapped.run(failure.probe.inputs), failure.probe.outputs).problem is not None
    except ModelRaised:
        return True
