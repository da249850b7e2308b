"""Adds probes of edge values, at sizes that are cheap and still leave room for padding and ties."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from ...checks.compare import kind_of, peak_of
from ...checks.edge_values import edge_feeds
from ...config.profile import Sizes
from ...graph.operators import COMPARISONS, MOVES
from .probing import Probe, ProbeSet

_LEAST_SCALE = 1e-2
"""Of an output's usual size, or of 1 if that is less. On zeros it may all but vanish, and nobody reads it so deep."""


def add_edge_probes(probes: ProbeSet, model: ir.Model, domains: Sequence[Callable[[Sizes], bool]] = ()) -> None:
    """Each of `domains` holds the sizes that one copy of the model serves, and gets probes of its own."""
    ordinary, constants = probes.ordinary, _constants_compared_with(model)
    floats = [name for name, array in ordinary[0].outputs.items() if kind_of(array) == "f"]
    usual = {name: max(peak_of(probe.outputs[name]) for probe in ordinary) for name in floats}
    least_scales = {name: _LEAST_SCALE * min(peak, 1.0) for name, peak in usual.items()}
    may_be_infinite = {name for name in floats if any(np.isinf(probe.outputs[name]).any() for probe in ordinary)}
    for group in [[probe for probe in ordinary if inside(probe.sizes)] for inside in domains] or [ordinary]:
        if not group or (sizes := probes.roomy(group).sizes) in probes.edge_sizes:
            continue
        probes.edge_sizes.append(sizes)
        for pattern, feed in edge_feeds(probes.profile, sizes, probes.seed, constants):
            if probes.has(feed):
                continue
            if not probes.affords_edge(sizes):
                probes.edges_past_budget += 1
                continue
            probe = probes.call(sizes, probes.with_state(feed, sizes), "edge", pattern)
            if probe.outputs and _is_finite(probe, floats, may_be_infinite):
                probe.rounding.least_scales = least_scales
                probes.keep(probe)
            else:
                probes.edges_set_aside += 1


def _is_finite(probe: Probe, floats: list[str], may_be_infinite: set[str]) -> bool:
    return all(
        not np.isnan(probe.outputs[name]).any() if name in may_be_infinite else np.isfinite(probe.outputs[name]).all()
        for name in floats
    )


def _constants_compared_with(model: ir.Model) -> list[float]:
    """The numbers that the graph compares an input's own values with: padding ids, labels to ignore, thresholds."""
    own, found = set(model.graph.inputs), []
    for node in model.graph.all_nodes():
        if node.op_type in COMPARISONS and not own.isdisjoint(node.inputs):
            found += _numbers(node.inputs)
        elif node.op_type in MOVES | {"Cast", "Abs"} and node.inputs[0] in own:
            own.update(node.outputs)
    return list(dict.fromkeys(found))


def _numbers(values: Iterable[ir.Value | None]) -> list[float]:
    numbers = []
    for value in values:
        while value and (maker := value.producer()) and maker.op_type in ("Cast", "CastLike"):
            value = maker.inputs[0]
        tensor = ir.convenience.get_const_tensor(value) if value else None
        if tensor is not None and tensor.size == 1:
            numbers.append(float(tensor.numpy().item()))
    return [number for number in numbers if math.isfinite(number)]
