"""Streams calibration samples through a graph, keeping statistics whose size does not depend on their number."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ... import progress
from ...checks import padding
from ...graph.arrays import Array, Feed
from ...graph.builder import Builder
from ...graph.files import Document
from ...graph.ir import Value
from ...graph.walking import all_tensors
from ..half.ranges import PeakMeter
from ..measure.emulate import Emulator
from ..measure.measurements import Measurement, flat, shape, thinned
from .layers import Layer
from .rounding import Window

_VALUES_PER_BATCH = 1 << 19
"""Of each tensor, beyond which its positions are thinned. The extremes are still exact."""
FEW_VALUES = 16384
"""Fewer do not show a tensor's tail, so nothing is clipped and its range is widened by `_SPARSE_ROOM`."""
_SPARSE_ROOM = 1.5


@dataclass(frozen=True)
class Layout:
    """Where a tensor's channels are."""

    channels: int = 1
    conv_rank: int = 0
    """The tensor's rank when the channels are on axis 1; zero when they are on the last."""


def layouts(tensors: Iterable[Value], layers: Collection[Layer]) -> dict[str, Layout]:
    """As the layers read each tensor, if they agree. One that no layer reads is taken for an image if it could be."""
    read: dict[str, set[Layout]] = {}
    for layer in layers:
        read.setdefault(layer.input, set()).add(Layout(layer.inputs, layer.weight.ndim if layer.is_conv else 0))
    found = {}
    for tensor in tensors:
        sizes, options = tensor.facts.shape or (), read.get(tensor.name, set())
        if len(options) == 1:
            found[tensor.name] = next(iter(options))
        elif not options and len(sizes) > 2 and isinstance(sizes[1], int) and sizes[1]:
            found[tensor.name] = Layout(sizes[1], len(sizes))
        else:
            found[tensor.name] = Layout()
    return found


@dataclass(frozen=True)
class Channels:
    """The first two moments of each channel, and the range that it is expected to keep to."""

    low: Array
    high: Array
    mean: Array
    power: Array

    def moved(self, divisor: Array, shift: Array | float = 0.0) -> Channels:
        """The statistics of `(x - shift) / divisor`."""
        low, high, mean = ((values - shift) / divisor for values in (self.low, self.high, self.mean))
        return Channels(low, high, mean, (self.power - 2 * shift * self.mean + shift * shift) / divisor**2)

    @property
    def peak(self) -> Array:
        return np.asarray(np.maximum(self.high, -self.low))


class _Accumulator:
    def __init__(self, channels: int) -> None:
        self.low, self.high = np.full(channels, np.inf), np.full(channels, -np.inf)
        self.total, self.squares, self.count = np.zeros(channels), np.zeros(channels), 0
        # The extremes of each of two halves of the samples.
        self.lows, self.highs = np.full((2, channels), np.inf), np.full((2, channels), -np.inf)
        self.batches = 0

    def add(self, rows: Array, extremes: Array) -> None:
        self.low, self.high = np.minimum(self.low, extremes.min(0)), np.maximum(self.high, extremes.max(0))
        self.total += rows.sum(0, dtype=np.float64)
        self.squares += np.einsum("ij,ij->j", rows, rows)
        self.count += len(rows)
        self.batches += 1
        for index, part in enumerate(np.array_split(rows, min(2, len(rows)))):
            half = (index + self.batches) % 2
            self.lows[half] = np.minimum(self.lows[half], part.min(0))
            self.highs[half] = np.maximum(self.highs[half], part.max(0))

    def channels(self) -> Channels:
        """A channel's range is widened by as much as the two halves disagree, up to the range of the whole tensor.

        A feature that the samples never showed is quiet in its channel, and balancing must leave room for it.
        """
        spans = np.maximum(self.high - self.low, 1e-30)

        def doubt(halves: Array) -> Array:
            gaps = np.nan_to_num(np.abs(halves[0] - halves[1]), nan=np.inf, posinf=np.inf)
            return np.asarray(np.quantile(np.minimum(gaps / spans, 1), 0.9) * np.maximum(spans, np.median(spans)))

        low = np.maximum(self.low - doubt(self.lows), self.low.min())
        high = np.minimum(self.high + doubt(self.highs), self.high.max())
        if self.count * len(low) < FEW_VALUES:
            low, high = np.minimum(low, low * _SPARSE_ROOM), np.maximum(high, high * _SPARSE_ROOM)
        return Channels(low, high, self.total / self.count, self.squares / self.count)


class Observer:
    """Yields the tensors of each batch as rows of channels, with padded positions left out."""

    def __init__(
        self,
        document: Document,
        tensors: Mapping[str, Layout],
        mask: str,
        limit: int = _VALUES_PER_BATCH,
        windows: Collection[Window] = (),
        meter: PeakMeter | None = None,
    ) -> None:
        """`meter` is given its measurements of the same runs."""
        self._meter, self._for_meter = meter, meter.measurements() if meter else {}
        self._tensors, self._mask, self._windows = tensors, mask, windows
        watched = (value for value in all_tensors(document.graph) if value.name in tensors)
        self._followers = {value.name: padding.followers(document.graph, mask, value) for value in watched}
        wanted: dict[Any, Measurement] = {window: Measurement(window.tensor, window.patches) for window in windows}
        for name, layout in tensors.items():
            if mask:
                wanted[name, "rows"] = Measurement(name, partial(_all_rows, layout))
                wanted[name, "shape"] = Measurement(name, shape)
            else:
                wanted[name, "rows"] = Measurement(name, partial(_some_rows, layout, limit))
                wanted[name, "extremes"] = Measurement(name, partial(_extremes, layout))
        self._emulator = Emulator(document, wanted | self._for_meter)

    def watch(self, feeds: Iterable[Feed], activity: str) -> Iterator[tuple[Any, Array, Array]]:
        """Each tensor's name, its rows, and rows that hold its extremes. Then each window, with its patches twice."""
        for index, feed in enumerate(feeds):
            progress.note(f"{activity}, batch {index + 1}")
            reals, measured = padding.real_positions(self._mask, feed), self._emulator.measure(feed)[1]
            if self._meter:
                self._meter.add({value: measured[value] for value in self._for_meter})
            kept: dict[str, Array] = {}
            for name, layout in self._tensors.items():
                rows = measured.pop((name, "rows")).reshape(-1, layout.channels)
                if reals and len(rows):
                    sizes = measured[name, "shape"].astype(int).tolist()
                    positions = np.delete(sizes, 1 if layout.conv_rank else -1).tolist() if sizes else []
                    keep = padding.laid_over(padding.fitted(reals, self._followers[name], sizes), positions)
                    if keep is not None and keep.size == len(rows):
                        kept[name], rows = keep, rows[keep.reshape(-1)]
                if len(rows):
                    yield name, rows, rows if self._mask else measured[name, "extremes"].reshape(-1, layout.channels)
            for window in self._windows:
                patches = measured.pop(window).reshape(-1, window.width)
                if (keep := kept.get(window.tensor)) is not None and len(patches) % len(keep) == 0:
                    spread = padding.resampled(keep.reshape(len(keep), -1), len(patches) // len(keep))
                    patches = patches[spread.reshape(-1)]
                yield window, patches, patches


def _rows(layout: Layout, op: Builder, tensor: Value) -> Value:
    if layout.conv_rank:
        tensor = op.Transpose(tensor, perm=[0, *range(2, layout.conv_rank), 1])
    return op.Reshape(tensor, [-1, layout.channels])


def _all_rows(layout: Layout, op: Builder, tensor: Value) -> Value:
    return flat(op, _rows(layout, op, tensor))


def _some_rows(layout: Layout, limit: int, op: Builder, tensor: Value) -> Value:
    return thinned(op, _rows(layout, op, tensor), limit)


def _extremes(layout: Layout, op: Builder, tensor: Value) -> Value:
    axes = [0, *range(2, layout.conv_rank)]
    tensor = tensor if layout.conv_rank else _rows(layout, op, tensor)
    return op.Concat(op.ReduceMin(tensor, axes, keepdims=0), op.ReduceMax(tensor, axes, keepdims=0), axis=0)


Feeds = Callable[[], Iterable[Feed]]
"""Gives the same batches each time that it is called."""


def measure_channels(observer: Observer, feeds: Feeds) -> dict[str, Channels]:
    """The statistics of each tensor that ran, and was finite."""
    found: dict[str, _Accumulator] = {}
    with np.errstate(invalid="ignore", over="ignore"):
        for name, rows, extremes in observer.watch(feeds(), "calibrating: ranges"):
            if name not in found:
                found[name] = _Accumulator(rows.shape[1])
            found[name].add(rows, extremes)
        finite = (name for name, sums in found.items() if np.isfinite(sums.squares + sums.high + sums.low).all())
        return {name: found[name].channels() for name in finite}
