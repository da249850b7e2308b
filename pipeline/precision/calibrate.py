"""Turns calibration samples into a scale for each activation and 8-bit weights for each layer."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ..checks import Precision
from ..config.calibration_section import CalibrationSettings
from ..probes import Array
from . import balance
from .layers import Layer, find_layers, quantised_uses
from .network import Network
from .scales import Histogram
from .statistics import Channels, Feeds, Observer, layouts, measure_channels

_SMALLEST_SCALE = 2.0**-24


@dataclass(frozen=True)
class Grid:
    """The numbers of an 8-bit type."""

    dtype: np.dtype[Any]
    largest: float

    @classmethod
    def of(cls, precision: Precision) -> Grid:
        return cls(np.dtype(np.int8), 127) if precision == "int8" else cls(np.dtype(ml_dtypes.float8_e4m3fn), 448)

    @property
    def is_uniform(self) -> bool:
        return self.dtype == np.int8

    def scale_for(self, limit: Array | float) -> Array:
        """Rounded up to an fp16 number, so that the graph can hold it exactly and the limit is not clipped."""
        exact = np.maximum(np.asarray(limit, np.float64) / self.largest, _SMALLEST_SCALE)
        scale = exact.astype(np.float16)
        return np.where(scale < exact, np.nextafter(scale, np.float16(np.inf)), scale).astype(np.float32)

    def rounded(self, values: Array) -> Array:
        """Values that are already divided by their scale, as 8-bit numbers."""
        values = np.clip(values, -self.largest, self.largest)
        return np.asarray(np.rint(values) if self.is_uniform else values).astype(self.dtype)


@dataclass(frozen=True)
class Activation:
    """A tensor is quantised as `(x - shift) * factor / scale`."""

    scale: Array
    factor: Array | None = None
    shift: Array | None = None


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


def weights_only(network: Network, layers: Collection[Layer], grid: Grid) -> Calibration:
    weights = {layer.name: _quantised_weights(layer, grid, Activation(np.ones(())), None) for layer in layers}
    return Calibration(network, {layer.name: layer for layer in layers}, {}, weights)


def calibrate(
    network: Network, layers: Collection[Layer], grid: Grid, settings: CalibrationSettings, mask: str, feeds: Feeds
) -> Calibration:
    """Two passes: one for each channel's range and moments, and one for histograms of the balanced tensors."""
    uses = quantised_uses(network, layers, {node.name for node in network.nodes})
    # Either side of a residual Add can become the skip, once the other's layer has been moved up.
    adds = {use.node for use in uses if use.node not in {layer.name for layer in layers}}
    tensors = [use.tensor for use in uses] + [name for n in network.nodes if n.name in adds for name in n.input]
    shapes = layouts(network, dict.fromkeys(tensors), layers)
    observer = Observer(network, shapes, mask)
    statistics = measure_channels(observer, feeds)
    names = {layer.name for layer in layers if layer.input in statistics}
    divisors: dict[str, Array] = {}
    if grid.is_uniform and EQUALISE:
        network, divisors = balance.equalised(network, layers, statistics)
        if any(len(statistics[name].peak) != len(divisors[name]) for name in statistics if name in divisors):
            observer, divisors = Observer(network, shapes, mask), {}
            statistics = measure_channels(observer, feeds)
        statistics = {
            name: seen.moved(divisors[name]) if name in divisors else seen for name, seen in statistics.items()
        }
    readers: dict[str, list[Layer]] = {name: [] for name in statistics}
    chosen = {layer.name: layer for layer in find_layers(network) if layer.name in names}
    for layer in chosen.values():
        readers[layer.input].append(layer)
    shared = {use.tensor for use in uses if use.node in adds}
    steps = {
        name: _smoothing(readers[name], seen) if grid.is_uniform and name not in shared else (None, None)
        for name, seen in statistics.items()
    }
    statistics = {name: _after(seen, *steps[name]) for name, seen in statistics.items()}
    limits = {name: float(seen.peak.max()) or 1.0 for name, seen in statistics.items()}
    if grid.is_uniform and settings.method != "max":
        histograms = {name: Histogram(limit) for name, limit in limits.items()}
        weigh = settings.method == "mse"
        importance = {n: _importance(readers[n], statistics[n], steps[n][0]) if weigh else None for n in statistics}
        for name, rows, _ in observer.watch(feeds(), "calibrating: histograms"):
            if name in histograms:
                factor, shift = steps[name]
                rows = rows / divisors[name].astype(np.float32) if name in divisors else rows
                rows = rows if shift is None else rows - shift
                histograms[name].add(rows if factor is None else rows * factor, importance[name])
        limits = {name: histogram.limit(settings) * MARGIN for name, histogram in histograms.items()}
    _share_across_concats(network, limits, {name for name, (factor, _) in steps.items() if factor is None})
    activations = {name: Activation(grid.scale_for(limit), *steps[name]) for name, limit in limits.items()}
    weights = {
        name: _quantised_weights(layer, grid, activations[layer.input], statistics[layer.input])
        for name, layer in chosen.items()
    }
    return Calibration(network, chosen, activations, weights)


EQUALISE = SMOOTH = SHIFT = CORRECT = True
MARGIN = 1.0


def _smoothing(readers: Collection[Layer], seen: Channels) -> tuple[Array | None, Array | None]:
    if not SMOOTH or not readers or any(layer.is_conv or layer.inputs != len(seen.peak) for layer in readers):
        return None, None
    shift = ((seen.low + seen.high) / 2).astype(np.float16).astype(np.float32) * SHIFT
    if SHIFT == 2:
        shift = seen.mean.astype(np.float16).astype(np.float32)
    centred = seen.moved(np.ones(1), shift)
    divisor, _ = balance.best_divisor([(layer, centred) for layer in readers])
    return (1 / divisor).astype(np.float16).astype(np.float32), shift


def _after(seen: Channels, factor: Array | None, shift: Array | None) -> Channels:
    return seen if factor is None else seen.moved(1 / factor, 0.0 if shift is None else shift)


def _importance(readers: Collection[Layer], seen: Channels, factor: Array | None) -> Array | None:
    if not readers or any(layer.inputs != len(seen.peak) for layer in readers):
        return None
    each = [balance.input_importance(layer, np.asarray(layer.weight, np.float32)) for layer in readers]
    total: Array = np.sum([values / (values.sum() or 1) for values in each], axis=0)
    return total if factor is None else total / factor**2


def _share_across_concats(network: Network, limits: dict[str, float], plain: Collection[str]) -> None:
    """With one scale on both sides, an 8-bit Concat costs no kernel."""
    groups: dict[str, set[str]] = {}
    for node in network.nodes:
        if node.op_type == "Concat" and node.output[0] in plain:
            joined = set().union(*(groups.get(name, {name}) for name in (*node.input, *node.output) if name in plain))
            groups.update(dict.fromkeys(joined, joined))
    limits.update({name: max(limits[other] for other in group) for name, group in groups.items()})


def _quantised_weights(layer: Layer, grid: Grid, activation: Activation, seen: Channels | None) -> Weights:
    weight = layer.scaled(layer.weight, None if activation.factor is None else 1 / activation.factor)
    others = tuple(axis for axis in range(weight.ndim) if axis != layer.out_axis)
    scale = grid.scale_for(np.abs(weight).max(others, keepdims=True))
    values = grid.rounded(weight / scale)
    offset = None
    if CORRECT and seen is not None and len(seen.peak) == layer.inputs and layer.node.op_type != "ConvTranspose":
        offset = _response(layer, weight - values.astype(np.float32) * scale, seen.mean)
    if activation.shift is not None and activation.factor is not None:
        offset = (0 if offset is None else offset) + _response(layer, weight, activation.shift * activation.factor)
    return Weights(values, scale.reshape(-1), offset)


def _response(layer: Layer, weight: Array, channels: Array) -> Array:
    """The layer's output where each input channel is constant."""
    inputs = channels.astype(np.float32).reshape(layer.groups, -1)
    return np.asarray(np.einsum("goit,gi->go", layer.blocks(weight), inputs).reshape(-1))
