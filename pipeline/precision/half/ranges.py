"""Measures how large each tensor gets."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ... import progress
from ...graph.arrays import Array, Feed
from ...graph.builder import Builder
from ...graph.files import Document
from ...graph.floats import in_fp32
from ...graph.ir import Value
from ...graph.walking import all_tensors
from ..measure.emulate import Emulator
from ..measure.measurements import Measurement, extremes
from .sentinels import SENTINEL_BELOW, Masks

Peaks = dict[Value, float]
"""The largest magnitude of each fp32 tensor that ran, and of each constant. Mask sentinels do not count."""


def measure_peaks(document: Document, masks: Masks, feeds: Iterable[Feed]) -> Peaks:
    peaks, wanted = {}, {}
    for value in in_fp32(all_tensors(document.graph)):
        masked = value.name in masks.tensors
        if value.is_constant:
            peaks[value] = _peak(value.array, masked)
        elif value.made_by("Softmax"):
            wanted[value] = Measurement(value.name, _extremes_of_weights)
        else:
            wanted[value] = Measurement(value.name, _unmasked_extremes if masked else extremes)
    emulator = Emulator(document, wanted)
    for index, feed in enumerate(feeds):
        progress.note(f"measuring ranges on batch {index + 1}")
        for value, found in emulator.measure(feed)[1].items():
            if found.size:
                peak = float(found.max())
                peaks[value] = math.inf if math.isnan(peak) else max(peaks.get(value, 0.0), peak)
    return peaks


def _peak(array: Array, masked: bool) -> float:
    if masked:
        array = array[array >= SENTINEL_BELOW]
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))


def _extremes_of_weights(op: Builder, weights: Value) -> Value:
    """A row with no key left is NaN in any precision, and the graph then zeroes it."""
    return extremes(op, op.Where(op.IsNaN(weights), 0.0, weights))


def _unmasked_extremes(op: Builder, tensor: Value) -> Value:
    return extremes(op, op.Where(op.Less(tensor, SENTINEL_BELOW), 0.0, tensor))
