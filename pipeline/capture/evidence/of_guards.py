"""States what the guards showed, for the manifest, and where they left a gap."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...errors import Diagnostic
from ..branches.coverage import Coverage
from ..sizes.advice import narrower_dims
from ..sizes.formula import all_of, negation
from ..tracing.guards import Guard
from .of_samples import distinct_sizes, sampled_evidence
from .probing import Probe


def guard_evidence(coverage: Coverage) -> dict[str, Any]:
    probes, variants = coverage.probes, list(dict.fromkeys(coverage.served_by.values()))
    probed = [
        {
            "guard": str(guard.condition),
            "source": str(guard.source) if guard.source else None,
            "probed_at": distinct_sizes(witnesses),
        }
        for guard, witnesses in _violated(coverage)
    ]
    unread = [text for variant in variants for trace in variant.traces for text in trace.log.unread]
    count, unprobed = coverage.space.combinations(probes.profile.dims), sum(not entry["probed_at"] for entry in probed)
    evidence = sampled_evidence(probes, "the guards could not be tested at every size")
    if coverage.space.exhaustive and not unread:
        summary = f"the guards hold at all {count:,} sizes" if count > 1 else "the guards hold at the one declared size"
        if probed:
            summary = f"guards tested at all {count:,} sizes; {len(probed) - unprobed} that fail at some were probed"
        evidence |= {"kind": "probed" if probed else "proved", "summary": summary}
    graphs = sum(len(variant.traces) for variant in variants)
    if unprobed:
        evidence["summary"] += f", {unprobed} could not be"
    if graphs > 1:
        evidence["summary"] += f"; {graphs} variants joined"
    if coverage.unproved:
        evidence["summary"] += "; a short cut was compared, not proved"
    branches = [guard.source for guard in coverage.regions.branching()]
    branches += [decision.source for variant in variants for decision in variant.decisions]
    return evidence | {
        "guards": sum(len(variant.guards) for variant in variants),
        "violated_guards": probed,
        "unread_guards": unread,
        "variants": graphs,
        "branches": list(dict.fromkeys(str(source) for source in branches if source)),
    }


def _violated(coverage: Coverage) -> list[tuple[Guard, list[Probe]]]:
    """The guards that fail at sizes which their variant serves, each with the probes made there."""
    found: dict[Guard, list[Probe]] = {}
    for region, variant in coverage.served_by.items():
        domain = coverage.regions.domain(region)
        for guard in variant.guards:
            broken = all_of([domain, negation(guard.condition)])
            if not coverage.space.always(guard.condition) and coverage.space.solve(broken).count:
                met = [probe for probe in coverage.probes.all if broken.at(probe.sizes)]
                if not met or not all(probe.raised for probe in met):
                    found.setdefault(guard, []).extend(probe for probe in met if probe.outputs)
    return list(found.items())


def handler_warnings(coverage: Coverage) -> list[Diagnostic]:
    """They also go with a mismatch, whose cause they may be."""
    traces = (trace for region in coverage.regions.all if not region.rejected for trace in region.variant.traces)
    return list({warning.where: warning for trace in traces for warning in trace.handlers}.values())


def coverage_warnings(coverage: Coverage) -> Iterator[Diagnostic]:
    yield from handler_warnings(coverage)
    for guard, witnesses in _violated(coverage):
        if not witnesses:
            yield Diagnostic(
                f"the export assumed {guard.condition}, and no size at which that fails was within the probe budget",
                guard.source,
                help="raise verify.reference_megabytes and verify.reference_seconds, or narrow `dims`",
            )
    skipped = {guard.source: guard for guards in coverage.unproved.values() for guard in reversed(guards)}
    for source, guard in skipped.items():
        yield Diagnostic(
            f"where {negation(guard.condition)}, the engine takes the other side of this branch: the two gave the "
            "same results on every probe, but are not proved to be the same",
            source,
            (f"they could not be joined: {coverage.not_joined}",),
            "if they differ on other values, compute the same thing at every size, or keep `dims` to one side",
        )
    if cases := coverage.all_run:
        opt = coverage.space.profile.corner("opt")
        dims = narrower_dims(cases[-1].condition, coverage.space, opt) if cases[-1].condition.at(opt) else ""
        advice = "for a smaller and faster engine, keep to one side of the branch"
        yield Diagnostic(
            f"the model changes with its size here, so the engine holds {len(cases)} copies of it and runs them all",
            cases[-1].source,
            help=f"{advice}: {dims}" if dims else advice,
        )
    for decision in dict.fromkeys(trace.decisions[-1] for trace in coverage.unreached):
        yield Diagnostic(
            f"both sides of this branch were exported, but no probe reached the {str(decision.side).lower()} side",
            decision.source,
            help="give `data` that takes it, so that it is compared with PyTorch",
        )
    for variant in dict.fromkeys(coverage.served_by.values()):
        for text in dict.fromkeys(line for trace in variant.traces for line in trace.log.texts):
            message = "a size is put into a string here, which no guard follows, so sizes were only sampled"
            yield Diagnostic(message, text, help="compare the size itself, as a number")
        for source in dict.fromkeys(trace.decisions[-1].source for trace in variant.raising):
            yield Diagnostic("the model checks its values here and may raise; the engine makes no such check", source)
