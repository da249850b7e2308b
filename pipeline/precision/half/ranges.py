"""Measures how large each tensor gets."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ... import progress
from ...graph.arrays import Array, Feed
from ..measure.taps import Measure, Probe, Tapped, extremes
from ..network import Network
from .sentinels import SENTINEL_BELOW, Masks


@dataclass(frozen=True)
class Ranges:
    peaks: dict[str, float]
    """The largest magnitude of each fp32 tensor that ran, and of each constant. Mask sentinels do not count."""
    masks: Masks


def measure_ranges(network: Network, masks: Masks, feeds: Iterable[Feed]) -> Ranges:
    peaks = {name: _peak(network.constants[name], name in masks.tensors) for name in network.floats(network.constants)}
    taps: dict[str, tuple[str, Measure]] = {
        name: (name, _unmasked_extremes if name in masks.tensors else extremes)
        for name in network.floats(network.types)
        if name not in network.constants
    }
    run: Callable[[Feed], tuple[Feed, dict[str, Array]]] = Tapped(network, taps).run
    for index, feed in enumerate(feeds):
        progress.note(f"measuring ranges on batch {index + 1}")
        for name, values in run(feed)[1].items():
            if values.size:
                peaks[name] = max(peaks.get(name, 0.0), float(np.nan_to_num(values.max(), nan=np.inf, posinf=np.inf)))
    return Ranges(peaks, masks)


def _peak(value: Array, masked: bool) -> float:
    if masked:
        value = value[value >= SENTINEL_BELOW]
    return max(float(value.max(initial=0)), -float(value.min(initial=0)))


def _unmasked_extremes(probe: Probe, tensor: str) -> str:
    sentinel = probe("Less", tensor, np.array(SENTINEL_BELOW, np.float32))
    return extremes(probe, probe("Where", sentinel, np.array(0, np.float32), tensor))
