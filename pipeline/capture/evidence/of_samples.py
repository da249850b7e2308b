"""States which sizes were tried, for the manifest, and those at which the model itself raises."""

from __future__ import annotations

from typing import Any

from ...config.profile import Sizes, describe
from ...errors import Diagnostic, is_out_of_memory
from ..sizes.advice import dim_line, narrower_dims
from ..sizes.formula import Formula, all_of
from ..sizes.space import SizeSpace, count_declared
from .probing import Probe, ProbeSet

_SHOWN = 3


def sampled_evidence(probes: ProbeSet, reason: str) -> dict[str, Any]:
    compared, declared = distinct_sizes(probes.answered), count_declared(probes.profile)
    return {
        "kind": "sampled",
        "summary": f"{len(compared):,} of {declared:,} sizes were sampled: {reason}",
        "declared_sizes": declared,
        "compared_sizes": compared,
        "shape_only_sizes": distinct_sizes([probe for probe in probes.all if probe.shapes]),
        "sizes_where_the_model_raises": distinct_sizes([probe for probe in probes.all if probe.raised]),
        "probes_redrawn_at_ties": probes.redrawn,
        "edge_probes": sum(probe.origin == "edge" for probe in probes.answered),
        "edge_probes_set_aside": probes.edges_set_aside,
        "edge_probes_past_budget": probes.edges_past_budget,
    }


def rejected_sizes(probes: ProbeSet, space: SizeSpace, guards: list[Formula]) -> list[Diagnostic]:
    """One for each line at which the model itself raises."""
    good = [probe.sizes for probe in probes.answered]
    by_line: dict[str, list[Probe]] = {}
    for probe in probes.all:
        if probe.raised and probe.sizes not in good:
            by_line.setdefault(str(probe.raised.where), []).append(probe)
    reports = []
    for group in by_line.values():
        bad, error = [probe.sizes for probe in group], group[0].raised
        assert error
        needed = [guard for guard in guards if all(map(guard.at, good)) and not all(map(guard.at, bad))]
        dims = narrower_dims(all_of(needed), space, good[0]) or _step_between(probes, good, bad)
        shown = "; ".join(map(describe, bad[:_SHOWN]))
        if len(bad) > _SHOWN:
            shown += f" and {len(bad) - _SHOWN} more"
        if is_out_of_memory(str(error)):
            message = f"this machine ran out of memory at {shown}, so the engine is not checked there"
            reports.append(Diagnostic(message, error.where, (str(error),), "export on a machine with more memory"))
            continue
        advice = "declare only sizes that it takes, with a `step` or a narrower range"
        reports.append(
            Diagnostic(
                f"the model itself raises at {shown}, so the engine is not checked there",
                error.where,
                (str(error),),
                f"{advice}: {dims}" if dims else advice,
            )
        )
    return reports


def _step_between(probes: ProbeSet, good: list[Sizes], bad: list[Sizes]) -> str:
    """With no guards to go by: the finest power of two that keeps the good sizes and leaves out the bad."""
    for step in (2**power for power in range(1, 9)):
        off = {name for sizes in bad for name in sizes if (sizes[name] - good[0][name]) % step}
        names = [name for name in good[0] if name in off and all((s[name] - good[0][name]) % step == 0 for s in good)]
        if all(any((sizes[name] - good[0][name]) % step for name in names) for sizes in bad):
            dims, centre = probes.profile.dims, good[0]
            kept = {n: [size for size in dims[n].sizes if (size - centre[n]) % step == 0] for n in names}
            return " and ".join(dim_line(n, dims[n], kept[n], centre[n]) for n in names)
    return ""


def distinct_sizes(probes: list[Probe]) -> list[Sizes]:
    return list({tuple(probe.sizes.items()): probe.sizes for probe in probes}.values())
