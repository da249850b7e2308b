"""Follows a typed graph against the fp32 one, tensor by tensor: where error grows, and where it overflows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...config import Precision
from ...errors import Diagnostic, SourceLine
from ...graph.arrays import Array, Feed
from ...graph.builder import Builder
from ...graph.files import Document
from ...graph.floats import FP32, is_floating
from ...graph.ir import Body, Node, Value
from ...graph.operators import HEAVY, MOVES
from ..half.sentinels import find_masks
from ..int8.layers import as_layer, bias_add
from ..int8.statistics import Layout, Observer
from .emulate import Emulator
from .measurements import Measurement, extremes, flat
from .share import precision_of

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
    exact: Document, typed: Document, feed: Feed, mask: str, reasons: Mapping[str, str]
) -> tuple[LayerError, ...]:
    """`typed` is a variant of `exact`, so their tensors have the same names."""
    computing = [node for node in exact.graph.walk() if is_floating(node.outputs[0]) and node.op not in MOVES]
    nodes = [node for node in computing if node.op in HEAVY] or computing
    results = {node: _after_bias(node).name for node in nodes[:: 1 + len(nodes) // _MOST_LAYERS]}
    layouts = {name: _layout(node) for node, name in results.items()}

    def observed(document: Document) -> dict[str, Array]:
        observer = Observer(document, layouts, mask, _VALUES_PER_LAYER)
        return {name: rows for name, rows, _ in observer.watch([feed], "tracing")}

    want, got = observed(exact), observed(typed)
    precisions = {node.name: precision_of(node) for node in typed.graph.walk()}
    errors = []
    for node, name in results.items():
        ours, theirs = got.get(name), want.get(name)
        if ours is not None and theirs is not None and ours.shape == theirs.shape and node.name in precisions:
            with np.errstate(all="ignore"):
                error = float(np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1e-20))
            finite, reason = error if np.isfinite(error) else None, reasons.get(node.name, "")
            errors.append(LayerError(_pattern(node), node.op, precisions[node.name], finite, node.source, reason))
    return tuple(errors)


def _pattern(node: Node) -> str:
    """How `calibration.keep` would name it."""
    source = node.source
    return source.module if source and source.module else node.name


def _after_bias(node: Node) -> Value:
    """A MatMul's bias holds part of its quantisation, so the two are measured as one."""
    add = bias_add(node.outputs[0]) if node.op == "MatMul" else None
    return (add or node).outputs[0]


def _layout(node: Node) -> Layout:
    layer = as_layer(node)
    return Layout() if layer is None else Layout(layer.outputs, layer.weight.ndim if layer.is_conv else 0)


def first_overflow(exact: Document, typed: Document, feed: Feed) -> Diagnostic | None:
    if (first := first_non_finite(exact, typed, feed)) is None:
        return None
    node, peak = first
    message = f"{node.op} {node.name!r} is the first to give NaN or infinity; in fp32 it reaches {peak:.3g}"
    advice = f'keep it in fp32: `calibration: {{keep: {{"{_pattern(node)}": fp32}}}}`'
    return Diagnostic(message, node.source, help=advice)


def first_non_finite(exact: Document, typed: Document, feed: Feed) -> tuple[Node, float] | None:
    """The first node whose result is finite in fp32 and not in the typed graph, with its peak in fp32."""
    masks = find_masks(exact.graph).tensors
    origins = {
        value: origin for value, origin in _origins(exact.graph, typed.graph).items() if origin.name not in masks
    }
    broken = Emulator(typed, {value: Measurement(value.name, _non_finite) for value in origins}).measure(feed)[1]
    suspects = {value: origins[value] for value, flags in broken.items() if flags.max(initial=0) > 0}
    peaks = Emulator(exact, {v: Measurement(origin.name, extremes) for v, origin in suspects.items()}).measure(feed)[1]
    for value, origin in suspects.items():
        if np.isfinite(peak := peaks[value].max(initial=0)) and (node := origin.producer or value.producer):
            return node, float(peak)
    return None


def _origins(exact: Body, typed: Body) -> dict[Value, Value]:
    """The fp32 tensor that each typed one stands for: the same node's result, or what a new cast was made from."""
    nodes = {node.name: node for node in exact.walk()}
    origins = dict(zip(typed.inputs, exact.inputs, strict=True))
    for node in typed.walk():
        if node.name in nodes and nodes[node.name].op == node.op:
            origins.update(zip(node.outputs, nodes[node.name].outputs, strict=False))
        elif node.op == "Cast" and node.inputs[0] in origins:
            origins[node.outputs[0]] = origins[node.inputs[0]]
    return {value: origin for value, origin in origins.items() if is_floating(value)}


def _non_finite(op: Builder, tensor: Value) -> Value:
    return op.ReduceMax(flat(op, op.cast(op.IsNaN(op.Sub(tensor, tensor)), FP32)))
