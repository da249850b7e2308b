"""Warns where agreement on the probes proves little."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...config.profile import describe
from ...errors import Diagnostic, SourceLine
from ...graph.arrays import Array
from .probing import Probe, ProbeSet

_REAL_VALUES = "give realistic values with `data` or the input's `range`, and check that the weights were loaded"
_TRIES = 3


def weak_evidence(probes: ProbeSet, where: SourceLine | None) -> list[Diagnostic]:
    answered, pairs = probes.ordinary, probes.state.pairs if probes.state else {}
    outputs = [name for name in answered[0].outputs if name not in pairs.values()]
    warnings = [
        Diagnostic(f"output {name!r} {flaw}, so the checks prove little about it", where, help=_REAL_VALUES)
        for name in outputs
        if (flaw := _flaw([probe.outputs[name] for probe in answered]))
    ]
    if len(warnings) < len(outputs):
        warnings += [
            Diagnostic(
                f"no output changes with the values of input {name!r}, so the checks prove little about it",
                where,
                help=f"remove the input if the model needs only its shape; otherwise {_REAL_VALUES}",
            )
            for name in _ignored_inputs(probes)
        ]
    if tied := [describe(probe.sizes) for probe in probes.all if probe.always_tied]:
        message = f"rounding decides PyTorch's own result at {'; '.join(tied[:_TRIES])}, so no value was checked there"
        warnings.append(Diagnostic(message, where, help="use trained weights and real `data`"))
    if probes.edges_past_budget:
        message = f"{probes.edges_past_budget} probes of edge values were past the budget, and were not run"
        warnings.append(Diagnostic(message, help="raise verify.reference_megabytes and verify.reference_seconds"))
    return warnings


def _flaw(arrays: list[Array]) -> str | None:
    filled = [array for array in arrays if array.size]
    if not filled:
        return "is empty on every probe"
    if "float" in filled[0].dtype.name and any(not np.isfinite(a).any() or np.isnan(a).any() for a in filled):
        return "has NaN or infinite values on the probes"
    if sum(array.size for array in filled) > 1 and all((array == filled[0].flat[0]).all() for array in filled):
        return f"is constant ({filled[0].flat[0]}) on every probe"
    return None


def _ignored_inputs(probes: ProbeSet) -> Iterator[str]:
    base = probes.roomy(probes.ordinary)
    for spec in probes.profile.inputs:
        is_state = probes.state is not None and spec.name in probes.state.pairs
        if not is_state and not any(_changes_an_output(spec.name, base, probes) for _ in range(_TRIES)):
            yield spec.name


def _changes_an_output(name: str, probe: Probe, probes: ProbeSet) -> bool:
    other = probes.call(probe.sizes, {**probe.inputs, name: probes.random(probe.sizes)[name]}, "random")
    return bool(other.raised) or any(
        not np.array_equal(other.outputs[key], probe.outputs[key]) for key in other.outputs
    )
