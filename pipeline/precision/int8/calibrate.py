"""Turns calibration samples into a scale for each activation and 8-bit weights for each layer."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ... import progress
from ...config.calibration_section import CalibrationSettings
from ...graph.arrays import Array
from ..network import Network
from . import balance
from .grid import Grid
from .layers import Layer, find_layers, quantised_uses
from .rounding import Correlation, Window
from .scales import Histogram
from .statistics import Channels, Feeds, Layout, Observer, layouts, measure_channels


@dataclass(frozen=True)
class Activation:
    """A tensor is quantised as `(x - shift) * factor / scale`. It has both of the last two, or neither."""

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
    network: Network
    """Computes what the fixed graph does, with equalised channels."""
    layers: dict[str, Layer]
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


def weights_only(network: Network, layers: Collection[Layer], grid: Grid) -> Calibration:
    weights = {layer.name: _quantised_weights(layer, grid) for layer in layers}
    return Calibration(network, {layer.name: layer for layer in layers}, {}, weights)


def calibrate(
    network: Network, layers: Collection[Layer], grid: Grid, settings: CalibrationSettings, mask: str, feeds: Feeds
) -> Calibration:
    """Two passes: for each channel's range and moments, then for histograms and correlations once they are balanced."""
    names = {layer.name for layer in layers}
    joints = {use.node for use in quantised_uses(network, layers, {node.name for node in network.nodes})} - names
    # Either side of a residual Add can become the skip, once the other's layer has been moved up.
    shared = [name for node in network.nodes if node.name in joints for name in node.input]
    shapes = layouts(network, [*(layer.input for layer in layers), *shared], layers)
    seen = measure_channels(Observer(network, shapes, mask), feeds)
    if grid.is_uniform:
        network, seen = balance.equalised(network, layers, seen)
    sites = {name: _Site(shapes[name], channels, []) for name, channels in seen.items()}
    chosen = {layer.name: layer for layer in find_layers(network) if layer.name in names and layer.input in sites}
    for layer in chosen.values():
        sites[layer.input].readers.append(layer)
    for name in sites.keys() - shared if grid.is_uniform else ():
        sites[name].smooth()
    # Clipping buys a floating-point grid nothing, and room above the maximum costs it next to nothing.
    room = 1 if grid.is_uniform else 2
    settings = settings if grid.is_uniform else settings.model_copy(update={"method": "max"})
    limits, correlations = _second_pass(network, sites, settings, mask, feeds)
    _share_across_concats(network, limits, {name for name, site in sites.items() if site.factor is None})
    activations = {
        name: Activation(grid.scale_for(limits[name] * room), s.shift, s.factor) for name, s in sites.items()
    }
    weights = {}
    for index, layer in enumerate(chosen.values()):
        progress.note(f"rounding the weights of layer {index + 1} of {len(chosen)}")
        weights[layer.name] = _quantised_weights(layer, grid, sites[layer.input], correlations.get(Window.of(layer)))
    return Calibration(network, chosen, activations, weights)


def _second_pass(
    network: Network, sites: Mapping[str, _Site], settings: CalibrationSettings, mask: str, feeds: Feeds
) -> tuple[dict[str, float], dict[Window | None, Correlation]]:
    histograms = {name: Histogram(float(site.seen.peak.max()) or 1.0) for name, site in sites.items()}
    importance = {name: site.importance() for name, site in sites.items() if settings.method == "mse"}
    windows = {w for site in sites.values() if site.per_channel for layer in site.readers if (w := Window.of(layer))}
    correlations: dict[Window | None, Correlation] = {window: Correlation(window) for window in windows}
    patches = {window: (window.tensor, window.patches) for window in windows if window.kernel}
    observer = Observer(network, {name: site.layout for name, site in sites.items()}, mask, extra=patches)
    for key, rows, _ in observer.watch(feeds(), "calibrating: distributions"):
        if key in patches:
            correlations[key].add(rows.reshape(-1, key.width))
            continue
        site = sites[key]
        rows = rows if site.shift is None else (rows - site.shift) * site.factor
        if settings.method != "max":
            histograms[key].add(rows, importance.get(key))
        for window in {Window.of(layer) for layer in site.readers} & (windows - patches.keys()):
            correlations[window].add(rows)
    return {name: histogram.limit(settings) for name, histogram in histograms.items()}, correlations


def _share_across_concats(network: Network, limits: dict[str, float], plain: Collection[str]) -> None:
    """With one scale on both sides, an 8-bit Concat costs no kernel."""
    groups: dict[str, set[str]] = {}
    for node in network.nodes:
        if node.op_type == "Concat" and node.output[0] in plain:
            joined = set().union(*(groups.get(name, {name}) for name in (*node.input, *node.output) if name in plain))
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
    if site is None or not site.per_channel or layer.node.op_type == "ConvTranspose":
        return result
    offset = _response(layer, weight - values.astype(np.float32) * scale, site.seen.mean)
    if site.shift is not None:
        offset += _response(layer, weight, site.shift * site.factor)
    return replace(result, offset=offset)


def _response(layer: Layer, weight: Array, channels: Array) -> Array:
    """The layer's output where each input channel is constant."""
    inputs = channels.astype(np.float32).reshape(layer.groups, -1)
    return np.asarray(np.einsum("goit,gi->go", layer.blocks(weight), inputs).reshape(-1))
