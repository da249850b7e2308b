"""Turns calibration samples into a scale for each activation and 8-bit weights for each layer."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ... import progress
from ...config.calibration_section import CalibrationSettings
from ...graph.arrays import Array
from ...graph.files import Document
from ...graph.ir import Body
from ..half.ranges import PeakMeter
from . import balance
from .grid import Grid
from .layers import Layer, find_layers, quantised_uses
from .rounding import Correlation, Window
from .scales import Histogram
from .statistics import Channels, Feeds, Layout, Observer, layouts, measure_channels


@dataclass(frozen=True)
class Activation:
    """A tensor is quantised as `(x - shift) * factor / scale`. It has both a shift and a factor, or neither."""

    scale: Array
    shift: Array | None = None
    factor: Array | None = None


@dataclass(frozen=True)
class Weights:
    values: Array
    scale: Array
    """For each output channel."""
    offset: Array | None = None
    """What to add to each output channel, to undo the input's shift and the mean error of rounding."""


@dataclass(frozen=True)
class Calibration:
    grid: Grid
    activations: dict[str, Activation]
    weights: dict[str, Weights]


@dataclass
class _Site:
    """A tensor that may be quantised."""

    layout: Layout
    seen: Channels
    readers: list[Layer]
    shift: Array | None = None
    factor: Array | None = None

    @property
    def per_channel(self) -> bool:
        return bool(self.readers) and all(layer.inputs == self.layout.channels for layer in self.readers)

    def smooth(self) -> None:
        if self.per_channel and not self.layout.conv_rank and (step := balance.smoothing(self.readers, self.seen)):
            self.shift, self.factor = step
            self.seen = self.seen.moved(1 / self.factor, self.shift)

    def importance(self) -> Array | None:
        if not self.per_channel:
            return None
        each = [balance.input_importance(layer, np.asarray(layer.weight, np.float32)) for layer in self.readers]
        total: Array = np.sum([values / (values.sum() or 1) for values in each], axis=0)
        return total if self.factor is None else total / self.factor**2


def weights_only(layers: Collection[Layer], grid: Grid) -> Calibration:
    return Calibration(grid, {}, {layer.name: _quantised_weights(layer, grid) for layer in layers})


def calibrate(
    document: Document,
    layers: Collection[Layer],
    grid: Grid,
    settings: CalibrationSettings,
    mask: str,
    feeds: Feeds,
    meter: PeakMeter | None = None,
) -> Calibration:
    """Equalises the graph's channels on the way.

    The samples run twice: for each channel's range and moments, then for histograms, correlations and `meter`.
    """
    graph, nodes = document.graph, {layer.node for layer in layers}
    uses = quantised_uses(graph, layers, {node.name for node in graph.walk()})
    # Either side of a residual Add can become the skip, once the other's layer has been moved up.
    shared = [value for node, _ in uses if node not in nodes for value in node.inputs]
    shapes = layouts([*(layer.node.inputs[0] for layer in layers), *shared], layers)
    seen = measure_channels(Observer(document, shapes, mask), feeds)
    if grid.is_uniform:
        seen = balance.equalise(graph, layers, seen)
    sites = {name: _Site(shapes[name], channels, []) for name, channels in seen.items()}
    chosen = [layer for layer in find_layers(graph) if layer.node in nodes and layer.input in sites]
    for layer in chosen:
        sites[layer.input].readers.append(layer)
    if grid.is_uniform:
        room = 1
        for name in sites.keys() - {value.name for value in shared}:
            sites[name].smooth()
    else:
        # Clipping buys a floating-point grid nothing, and room above the maximum costs it next to nothing.
        room, settings = 2, settings.model_copy(update={"method": "max"})
    limits, correlations = _distributions(document, sites, settings, mask, feeds, meter)
    _share_across_concats(graph, limits, {name for name, site in sites.items() if site.factor is None})
    activations = {
        name: Activation(grid.scale_for(limits[name] * room), s.shift, s.factor) for name, s in sites.items()
    }
    weights = {}
    for index, layer in enumerate(chosen):
        progress.note(f"rounding the weights of layer {index + 1} of {len(chosen)}")
        weights[layer.name] = _quantised_weights(layer, grid, sites[layer.input], correlations.get(Window.of(layer)))
    return Calibration(grid, activations, weights)


def _distributions(
    document: Document,
    sites: Mapping[str, _Site],
    settings: CalibrationSettings,
    mask: str,
    feeds: Feeds,
    meter: PeakMeter | None,
) -> tuple[dict[str, float], dict[Window | None, Correlation]]:
    histograms = {name: Histogram(float(site.seen.peak.max()) or 1.0) for name, site in sites.items()}
    importance = {name: site.importance() for name, site in sites.items() if settings.method == "mse"}
    windows = {w for site in sites.values() if site.per_channel for layer in site.readers if (w := Window.of(layer))}
    correlations: dict[Window | None, Correlation] = {window: Correlation(window) for window in windows}
    patches = {window for window in windows if window.kernel}
    watched = {name: site.layout for name, site in sites.items()}
    observer = Observer(document, watched, mask, windows=patches, meter=meter)
    for key, rows, _ in observer.watch(feeds(), "calibrating: distributions"):
        if key in patches:
            correlations[key].add(rows)
            continue
        site = sites[key]
        rows = rows if site.shift is None else (rows - site.shift) * site.factor
        if settings.method != "max":
            histograms[key].add(rows, importance.get(key))
        for window in {Window.of(layer) for layer in site.readers} & (windows - patches):
            correlations[window].add(rows)
    return {name: histogram.limit(settings) for name, histogram in histograms.items()}, correlations


def _share_across_concats(graph: Body, limits: dict[str, float], plain: Collection[str]) -> None:
    """With one scale on both sides, an 8-bit Concat costs no kernel."""
    groups: dict[str, set[str]] = {}
    for node in graph.walk():
        if node.op == "Concat" and node.outputs[0].name in plain:
            names = [value.name for value in (*node.inputs, *node.outputs) if value.name in plain]
            joined = set().union(*(groups.get(name, {name}) for name in names))
            groups.update(dict.fromkeys(joined, joined))
    limits.update({name: max(limits[other] for other in group) for name, group in groups.items()})


def _quantised_weights(
    layer: Layer, grid: Grid, site: _Site | None = None, correlation: Correlation | None = None
) -> Weights:
    weight = layer.scaled(layer.weight, None if site is None or site.factor is None else 1 / site.factor)
    others = tuple(axis for axis in range(weight.ndim) if axis != layer.out_axis)
    scale = grid.scale_for(np.abs(weight).max(others, keepdims=True))
    values = correlation.rounded(layer, weight / scale, grid) if correlation else grid.rounded(weight / scale)
    result = Weights(values, scale.reshape(-1))
    if site is None or not site.per_channel or layer.node.op == "ConvTranspose":
        return result
    offset = _response(layer, weight - values.astype(np.float32) * scale, site.seen.mean)
    if site.shift is not None:
        offset += _response(layer, weight, site.shift * site.factor)
    return replace(result, offset=offset)


def _response(layer: Layer, weight: Array, channels: Array) -> Array:
    """The layer's output where each input channel is constant."""
    inputs = channels.astype(np.float32).reshape(layer.groups, -1)
    return np.asarray(np.einsum("goit,gi->go", layer.blocks(weight), inputs).reshape(-1))
