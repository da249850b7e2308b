"""Streams calibration samples through a network, keeping statistics whose size does not depend on their number."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .. import progress
from ..probes import Array, Feed
from . import padding, taps
from .layers import Layer
from .network import Network

_VALUES_PER_BATCH = 1 << 19
"""Of each tensor, beyond which its positions are thinned. The extremes are still exact."""
_UNSEEN = 8


@dataclass(frozen=True)
class Layout:
    """Where a tensor's channels are."""

    channels: int = 1
    conv_rank: int = 0
    """The tensor's rank when the channels are on axis 1; zero when they are on the last."""


def layouts(network: Network, tensors: Iterable[str], layers: Collection[Layer]) -> dict[str, Layout]:
    read: dict[str, set[Layout]] = {}
    for layer in layers:
        read.setdefault(layer.input, set()).add(Layout(layer.inputs, layer.weight.ndim if layer.is_conv else 0))
    found = {}
    for tensor in tensors:
        shape = network.shapes.get(tensor, ())
        options = read.get(tensor) or {Layout(shape[1], len(shape)) if len(shape) > 2 and shape[1] else Layout()}
        found[tensor] = next(iter(options)) if len(options) == 1 else Layout()
    return found


@dataclass
class Channels:
    """The range and the first two moments of each channel."""

    low: Array
    high: Array
    total: Array
    squares: Array
    count: int = 0

    @classmethod
    def empty(cls, channels: int) -> Channels:
        return cls(np.full(channels, np.inf), np.full(channels, -np.inf), np.zeros(channels), np.zeros(channels))

    def add(self, rows: Array, extremes: Array) -> None:
        self.low, self.high = np.minimum(self.low, extremes.min(0)), np.maximum(self.high, extremes.max(0))
        self.total += rows.sum(0, dtype=np.float64)
        self.squares += np.einsum("ij,ij->j", rows, rows)
        self.count += len(rows)

    def widen(self) -> None:
        """Allow for the values that other samples will bring: the extremes of a few rows are too narrow."""
        spread = np.sqrt(np.maximum(self.power - self.mean**2, 0))
        # A channel's own spread is a guess too, when it rests on few rows.
        allowance = _UNSEEN * np.maximum(spread, np.median(spread)) / np.sqrt(self.count)
        self.low = np.where(self.low < 0, self.low - allowance, np.maximum(self.low - allowance, 0))
        self.high = self.high + allowance

    def moved(self, divisor: Array, shift: Array | float = 0.0) -> Channels:
        """The statistics of `(x - shift) / divisor`."""
        low, high = (self.low - shift) / divisor, (self.high - shift) / divisor
        squares = self.squares - 2 * shift * self.total + self.count * shift * shift
        return Channels(low, high, (self.total - self.count * shift) / divisor, squares / divisor**2, self.count)

    @property
    def peak(self) -> Array:
        return np.asarray(np.maximum(self.high, -self.low))

    @property
    def mean(self) -> Array:
        return self.total / self.count

    @property
    def power(self) -> Array:
        return self.squares / self.count


class Observer:
    """Yields the tensors of each batch as rows of channels, with padded positions left out."""

    def __init__(
        self, network: Network, tensors: Mapping[str, Layout], mask: str, limit: int = _VALUES_PER_BATCH
    ) -> None:
        self._tensors, self._mask = tensors, mask
        wanted: dict[Any, tuple[str, taps.Measure]] = {}
        for name, layout in tensors.items():
            wanted[name, "rows"] = (name, partial(_all_rows, layout) if mask else partial(_some_rows, layout, limit))
            wanted[name, "more"] = (name, taps.shape if mask else partial(_extremes, layout))
        self._tapped = taps.Tapped(network, wanted)

    def watch(self, feeds: Iterable[Feed], activity: str) -> Iterator[tuple[str, Array, Array]]:
        """Each tensor's name, its rows, and rows that hold its extremes."""
        for index, feed in enumerate(feeds):
            progress.note(f"{activity}, batch {index + 1}")
            real, measured = padding.real_positions(self._mask, feed), self._tapped.run(feed)[1]
            for name, layout in self._tensors.items():
                rows, more = measured.pop((name, "rows")).reshape(-1, layout.channels), measured[name, "more"]
                if real is not None and len(rows):
                    keep = padding.real_rows(real, np.delete(more, 1 if layout.conv_rank else -1).astype(int).tolist())
                    rows = rows[keep] if keep is not None and len(keep) == len(rows) else rows
                if len(rows):
                    extremes = rows if self._mask else more.reshape(-1, layout.channels)
                    yield name, rows, extremes


def _rows(layout: Layout, probe: taps.Probe, tensor: str) -> str:
    if layout.conv_rank:
        tensor = probe("Transpose", tensor, perm=[0, *range(2, layout.conv_rank), 1])
    return probe("Reshape", tensor, [-1, layout.channels])


def _all_rows(layout: Layout, probe: taps.Probe, tensor: str) -> str:
    return probe.flat(_rows(layout, probe, tensor))


def _some_rows(layout: Layout, limit: int, probe: taps.Probe, tensor: str) -> str:
    return taps.thinned(probe, _rows(layout, probe, tensor), limit)


def _extremes(layout: Layout, probe: taps.Probe, tensor: str) -> str:
    axes = [0, *range(2, layout.conv_rank)]
    tensor = tensor if layout.conv_rank else _rows(layout, probe, tensor)
    return probe("Concat", *(probe(op, tensor, axes, keepdims=0) for op in ("ReduceMin", "ReduceMax")), axis=0)


Feeds = Callable[[], Iterable[Feed]]
"""Gives the same batches each time that it is called."""


def measure_channels(observer: Observer, feeds: Feeds) -> dict[str, Channels]:
    """The statistics of each tensor that ran, and was finite."""
    found: dict[str, Channels] = {}
    with np.errstate(invalid="ignore", over="ignore"):
        for name, rows, extremes in observer.watch(feeds(), "calibrating: ranges"):
            found.setdefault(name, Channels.empty(rows.shape[1])).add(rows, extremes)
    for channels in found.values():
        channels.widen()
    return {name: channels for name, channels in found.items() if np.isfinite(channels.squares + channels.peak).all()}
