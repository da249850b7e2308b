"""The `precision` check: the typed graph, rounding as a GPU would, against the stored fp32 outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import progress
from ..checks.check import Check
from ..checks.criteria import Criteria
from ..checks.judge import OutputJudge
from ..checks.metrics import new_non_finite
from ..checks.references import Reference, load_references, typical
from ..checks.sequence import OwnState
from ..config import Precision
from ..config.verify_section import VerifySettings
from ..errors import Diagnostic
from ..graph.files import Document
from ..graph.shapes.declared import read_declared
from .int8.placement import placement_faults
from .measure.emulate import Emulator, RunError
from .measure.share import layer_sizes, multiplications, nodes_by_precision, share_of, weights_by_precision
from .measure.trace import first_overflow

SCALES_KEY = "pth2trt.scales"
"""Where a typed graph says what its scales came from: `data`, `weights` or `training`."""
SMALL_SHARE = 0.5
_MOST_FAULTS = 5


@dataclass(frozen=True)
class Checked:
    check: Check
    judge: OutputJudge | None = None
    """Of all the references, if the graph ran."""


def scored(references: Sequence[Reference], scales: str) -> list[Reference]:
    """Scales that were fitted to real data say nothing of noise, which may lie far outside their range."""
    real = [reference for reference in typical(references) if reference.origin == "data"]
    usual = [reference for reference in typical(references) if reference.is_scored]
    return real if real and scales in ("data", "training") else usual


def check_precision(
    fixed: Path, typed: Path, precision: Precision, references: Path, settings: VerifySettings
) -> Check:
    return checked(fixed, typed, precision, references, settings).check


def checked(fixed: Path, typed: Path, precision: Precision, references: Path, settings: VerifySettings) -> Checked:
    document, stored = read_declared(typed), load_references(references)
    judge, usable = OutputJudge(Criteria.of(document, precision, settings)), typical(stored)
    if not usable:
        return Checked(Check("precision", precision, "not_run", "no reference values are stored"))
    scales = document.metadata.get(SCALES_KEY, "")
    counted = scored(stored, scales)
    try:
        emulator = Emulator(document, layer_sizes(document.graph))
        work, overflowed = _replay(document, emulator, judge, usable, counted)
        cause = overflowed and first_overflow(read_declared(fixed), document, overflowed.inputs())
    except RunError as error:
        return Checked(Check("precision", precision, "failed", "the graph does not run", errors=error.diagnostics))
    verdict = judge.verdict()
    errors, warnings = list(verdict.errors), list(verdict.warnings)
    if cause:
        errors[0] = replace(cause, notes=(errors[0].message,))
    elif broken := non_finite_on(emulator, stored):
        warnings.append(_edge_warning(read_declared(fixed), document, precision, broken))
    if precision in ("int8", "fp8"):
        faults = placement_faults(document.graph, weights_only=scales == "weights")
        (errors if scales in ("data", "weights") else warnings).extend(faults[:_MOST_FAULTS])
    weights = weights_by_precision(document.graph, as_stored=scales == "weights")
    share = share_of(weights or nodes_by_precision(document.graph), precision)
    figures: dict[str, Any] = {**verdict.figures, "compared": len(usable), "scored": len(counted)}
    figures |= {"stored_share": share, "share": 0.0} if scales == "weights" else {"share": share}
    if work is not None:
        figures["work_share"] = work
    counted_by = "weights" if weights else "nodes"
    claim = f"{share:.0%} of the {counted_by} {'are stored' if scales == 'weights' else 'compute'} in {precision}"
    if max(share, work or 0) < SMALL_SHARE:
        advice = "the report gives each layer's precision, and the reason for it"
        warnings.append(Diagnostic(f"only {claim}", help=advice))
    summary = f"{verdict.summary}; {claim}"
    check = Check("precision", precision, "failed" if errors else "passed", summary, figures, (*errors,), (*warnings,))
    document.weights.release_pages()  # the judge keeps the graph alive
    return Checked(check, judge)


def non_finite_on(emulator: Emulator, references: Sequence[Reference]) -> list[Reference]:
    """The edge references on which the graph gives a new NaN or infinity, or does not run."""

    def is_broken(reference: Reference) -> bool:
        progress.note(f"looking for NaN and infinity at {reference.label}")
        try:
            got = emulator.run(reference.inputs())
        except RunError:
            return True
        return any(new_non_finite(got[name], want) for name, want in reference.outputs().items() if name in got)

    return [reference for reference in references if reference.origin == "edge" and is_broken(reference)]


def _edge_warning(fixed: Document, typed: Document, precision: Precision, broken: Sequence[Reference]) -> Diagnostic:
    notes = [f"also at {reference.label}" for reference in broken[1:3]]
    advice = "if real inputs never get there, narrow their `range`"
    try:
        cause = first_overflow(fixed, typed, broken[0].inputs())
    except RunError as error:
        message = f"in {precision} at {broken[0].label}, {error.diagnostics[0].message}"
        return Diagnostic(message, error.diagnostics[0].where, (*notes,), advice)
    message = f"{precision} gives NaN or infinity at {broken[0].label}, inside the declared ranges"
    if cause is None:
        return Diagnostic(message, notes=(*notes,), help=advice)
    advice += "; else use bf16 or keep more in fp32" if precision == "fp16" else "; else keep more in fp32"
    return Diagnostic(message, cause.where, (cause.message, *notes), f"{advice} with `calibration.keep`")


def _replay(
    typed: Document,
    emulator: Emulator,
    judge: OutputJudge,
    references: Sequence[Reference],
    counted: Sequence[Reference],
) -> tuple[float | None, Reference | None]:
    """Returns the share of the first call's multiplications that are in the precision, and a call that overflowed."""
    work, overflowed, own = None, None, OwnState()
    for reference in references:
        progress.note(f"checking {judge.criteria.precision} at {reference.label}")
        feed = own.feed(reference, reference.inputs())
        outputs, measured = emulator.measure(feed)
        own.keep(reference, outputs)
        judge.add(reference.label, feed, outputs, reference.outputs(), scored=reference in counted)
        if work is None and (counts := multiplications(typed.graph, measured)).total():
            work = share_of(counts, judge.criteria.precision)
        if judge.overflowed and overflowed is None:
            overflowed = reference
    return work, overflowed
