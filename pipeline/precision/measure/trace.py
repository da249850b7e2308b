"""Follows a typed graph against the fp32 one, tensor by tensor: where error grows, and where it overflows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from ...config import Precision
from ...errors import Diagnostic, SourceLine
from ...graph.arrays import Feed
from ...graph.provenance import source_of
from ..half.sentinels import find_masks
from ..int8.layers import as_layer
from ..int8.statistics import Layout, Observer
from ..network import FLOAT, FLOATS, Network
from ..operators import HEAVY, MOVES
from .share import precision_of
from .taps import Measure, Probe, Tapped, extremes

_VALUES_PER_LAYER = 1 << 15
_MOST_LAYERS = 1000


@dataclass(frozen=True)
class LayerError:
    """The relative error that has built up by one layer's output, on one sample."""

    name: str
    """The module's path, or the node's name."""
    op: str
    precision: Precision
    error: float | None
    """None where the output is not finite."""
    source: SourceLine | None
    reason: str = ""
    """Why the layer is not in the precision that was asked for."""


def error_by_layer(
    exact: Network, typed: Network, feed: Feed, mask: str, reasons: Mapping[str, str]
) -> tuple[LayerError, ...]:
    computing = [n for n in exact.nodes if exact.types.get(n.output[0]) in FLOATS and n.op_type not in MOVES]
    nodes = [node for node in computing if node.op_type in HEAVY] or computing
    nodes = nodes[:: 1 + len(nodes) // _MOST_LAYERS]
    results = {node.name: _after_bias(exact, node) for node in nodes}
    twins = {name: f"{name}/half" if f"{name}/half" in typed.producers else name for name in results.values()}
    shapes = {results[node.name]: _layout(exact, node) for node in nodes}
    want = {name: rows for name, rows, _ in Observer(exact, shapes, mask, _VALUES_PER_LAYER).watch([feed], "tracing")}
    observer = Observer(typed, {twins[name]: layout for name, layout in shapes.items()}, mask, _VALUES_PER_LAYER)
    got = {name: rows for name, rows, _ in observer.watch([feed], "tracing")}
    final = {node.name: node for node in typed.nodes}
    errors = []
    for node in nodes:
        ours, theirs = got.get(twins[results[node.name]]), want.get(results[node.name])
        if ours is not None and theirs is not None and ours.shape == theirs.shape and node.name in final:
            with np.errstate(all="ignore"):
                error = float(np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1e-20))
            source, precision = source_of(node), precision_of(typed, final[node.name])
            name = source.module if source and source.module else node.name
            finite = error if np.isfinite(error) else None
            errors.append(LayerError(name, node.op_type, precision, finite, source, reasons.get(node.name, "")))
    return tuple(errors)


def _after_bias(network: Network, node: NodeProto) -> str:
    """A MatMul's bias holds part of its quantisation, so the two are measured as one."""
    users = network.consumers(node.output[0])
    biased = node.op_type == "MatMul" and len(users) == 1 and users[0].op_type == "Add"
    return str((users[0] if biased and any(name in network.constants for name in users[0].input) else node).output[0])


def _layout(network: Network, node: NodeProto) -> Layout:
    layer = as_layer(network, node)
    return Layout() if layer is None else Layout(layer.outputs, layer.weight.ndim if layer.is_conv else 0)


def first_overflow(exact: Network, typed: Network, feed: Feed) -> Diagnostic | None:
    """The first node whose result is finite in fp32, and not in the typed graph."""
    masks = find_masks(exact).tensors
    candidates = {name: _origin(name, exact) for node in typed.nodes for name in node.output}
    origins = {name: origin for name, origin in candidates.items() if origin and origin not in masks}
    origins = {name: origin for name, origin in origins.items() if typed.types.get(name) in FLOATS}
    broken = Tapped(typed, {name: (name, _non_finite) for name in origins}).run(feed)[1]
    suspects = [name for name, flags in broken.items() if flags.max(initial=0) > 0]
    wanted: dict[str, tuple[str, Measure]] = {origins[name]: (origins[name], extremes) for name in suspects}
    peaks = Tapped(exact, wanted).run(feed)[1]
    for name in suspects:
        if np.isfinite(peak := peaks[origins[name]].max(initial=0)):
            node = exact.producers.get(origins[name]) or typed.producers[name]
            source = source_of(node)
            message = (
                f"{node.op_type} {node.name!r} is the first to give NaN or infinity; in fp32 it reaches {peak:.3g}"
            )
            pattern = source.module if source and source.module else node.name
            return Diagnostic(message, source, help=f'keep it in fp32: `calibration: {{keep: {{"{pattern}": fp32}}}}`')
    return None


def _origin(name: str, exact: Network) -> str | None:
    """The fp32 tensor that a typed one stands for."""
    return next((known for known in (name, name.rpartition("/")[0]) if known in exact.types), None)


def _non_finite(probe: Probe, tensor: str) -> str:
    undefined = probe("IsNaN", probe("Sub", tensor, tensor))
    return probe("ReduceMax", probe.flat(probe("Cast", undefined, to=FLOAT)))
