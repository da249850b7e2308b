"""Where PyTorch's own error is large, the later checks need the truth, and they have no PyTorch to ask."""

from __future__ import annotations

from ...checks.arbitration import same_shapes
from ...checks.compare import distance, tolerance
from ...progress import note
from .probing import Probe, ProbeSet

_NOISY = 0.2
"""The share of the tolerance past which PyTorch's own error could be blamed on a graph."""
_COST = 30
"""Of a call in float64, against one in float32. Convolutions have no fast kernel for it."""


def add_float64_results(probes: ProbeSet) -> None:
    """One small probe shows whether the others need theirs."""
    if not (in_float64 := probes.reference.in_float64) or probes.config.quick:
        return
    budget, first, spent = probes.budget, probes.roomy(probes.ordinary), 0.0
    for probe in [first, *sorted(probes.ordinary, key=lambda probe: budget.work(probe.sizes))]:
        if not probe.rounding.exact:
            spent += _COST * budget.work(probe.sizes)
            if spent > budget.seconds / 2:
                return
            note(f"running the model in float64 at {probe.label}")
            probe.rounding.exact = same_shapes(in_float64(probe.inputs), probe.outputs)
        if probe is first and not _is_noisy(first):
            return


def _is_noisy(probe: Probe) -> bool:
    pairs = [(exact, probe.outputs[name]) for name, exact in probe.rounding.exact.items()]
    return any((distance(exact, own) > _NOISY * tolerance(own)).any() for exact, own in pairs)
