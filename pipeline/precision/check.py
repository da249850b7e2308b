"""The `precision` check: the typed graph, rounding as a GPU would, against the stored fp32 outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import progress
from ..checks.check import Check
from ..checks.judge import OutputJudge, Standard
from ..checks.references import Reference, load_references
from ..config import Precision
from ..config.verify_section import VerifySettings
from ..errors import Diagnostic
from .files import read_network
from .int8.placement import placement_faults
from .measure.emulate import RunError
from .measure.share import has_weights, multiplications, weight_share, work_taps
from .measure.taps import Tapped
from .measure.trace import first_overflow
from .network import Network

SCALES_KEY = "pth2trt.scales"
"""Where a typed graph says what its scales came from: `data`, `weights` or `training`."""
SMALL_SHARE = 0.5
_MOST_FAULTS = 5


def check_precision(
    fixed: Path, typed: Path, precision: Precision, references: Path, settings: VerifySettings
) -> Check:
    network = read_network(typed)
    standard = Standard.of(network, precision, settings)
    return check_network(lambda: read_network(fixed), network, standard, load_references(references))


def typical(references: Sequence[Reference]) -> list[Reference]:
    return [reference for reference in references if reference.has_values and reference.origin != "stress"]


def scored(references: Sequence[Reference], scales: str) -> list[Reference]:
    """Scales that were fitted to real data say nothing of noise, which may lie far outside their range."""
    real = [reference for reference in typical(references) if reference.origin == "data"]
    return real if real and scales in ("data", "training") else typical(references)


def check_network(
    exact: Callable[[], Network], typed: Network, standard: Standard, references: Sequence[Reference]
) -> Check:
    precision, usable = standard.precision, typical(references)
    if not usable:
        return Check("precision", precision, "not_run", "no reference values are stored")
    scales = next((entry.value for entry in typed.model.metadata_props if entry.key == SCALES_KEY), "")
    judge, counted = OutputJudge(standard), scored(references, scales)
    try:
        work, overflowed = _replay(typed, judge, usable, counted)
        cause = overflowed and first_overflow(exact(), typed, overflowed.inputs())
    except RunError as error:
        return Check("precision", precision, "failed", "the graph does not run", errors=error.diagnostics)
    verdict = judge.verdict()
    errors, warnings = list(verdict.errors), list(verdict.warnings)
    if cause:
        errors[0] = replace(cause, notes=(errors[0].message,))
    if precision in ("int8", "fp8"):
        faults = placement_faults(typed, weights_only=scales == "weights")
        (errors if scales in ("data", "weights") else warnings).extend(faults[:_MOST_FAULTS])
    share = weight_share(typed, precision, stored=scales == "weights")
    figures: dict[str, Any] = {**verdict.figures, "compared": len(usable), "scored": len(counted)}
    figures |= {"stored_share": share, "share": 0.0} if scales == "weights" else {"share": share}
    if work is not None:
        figures["work_share"] = work
    counted_by = "weights" if has_weights(typed) else "nodes"
    claim = f"{share:.0%} of the {counted_by} {'are stored' if scales == 'weights' else 'compute'} in {precision}"
    if max(share, work or 0) < SMALL_SHARE:
        advice = "the report gives each layer's precision, and the reason for it"
        warnings.append(Diagnostic(f"only {claim}", help=advice))
    summary = f"{verdict.summary}; {claim}"
    return Check("precision", precision, "failed" if errors else "passed", summary, figures, (*errors,), (*warnings,))


def _replay(
    typed: Network, judge: OutputJudge, references: Sequence[Reference], counted: Sequence[Reference]
) -> tuple[float | None, Reference | None]:
    """Returns the share of the first call's multiplications that are in the precision, and a call that overflowed."""
    tapped, work, overflowed = Tapped(typed, work_taps(typed)), None, None
    for reference in references:
        progress.note(f"checking {judge.standard.precision} at {reference.label}")
        feed = reference.inputs()
        outputs, measured = tapped.run(feed)
        judge.add(reference.label, feed, outputs, reference.outputs(), scored=reference in counted)
        if work is None and (counts := multiplications(typed, measured)).total():
            work = counts[judge.standard.precision] / counts.total()
        if judge.overflowed and overflowed is None:
            overflowed = reference
    return work, overflowed
