"""Measures how large each tensor gets."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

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


class PeakMeter:
    """It runs the graph itself, or takes what another run has measured for it."""

    def __init__(self, document: Document, masks: Masks) -> None:
        self._document, self._masks = document, masks
        self._of_tensors: Peaks = {}

    def measurements(self) -> dict[Value, Measurement]:
        tensors = [value for value in in_fp32(all_tensors(self._document.graph)) if not value.is_constant]
        return {value: Measurement(value.name, self._extremes_for(value)) for value in tensors}

    def add(self, measured: Mapping[Value, Array]) -> None:
        for value, found in measured.items():
            if found.size:
                peak = float(found.max())
                self._of_tensors[value] = math.inf if math.isnan(peak) else max(self._of_tensors.get(value, 0.0), peak)

    def peaks(self, feeds: Iterable[Feed]) -> Peaks:
        """On these feeds, and on all that was added."""
        emulator = Emulator(self._document, self.measurements())
        for index, feed in enumerate(feeds):
            progress.note(f"measuring ranges on batch {index + 1}")
            self.add(emulator.measure(feed)[1])
        constants = [value for value in in_fp32(all_tensors(self._document.graph)) if value.is_constant]
        return self._of_tensors | {value: _peak(value.array, value.name in self._masks.tensors) for value in constants}

    def _extremes_for(self, value: Value) -> Callable[[Builder, Value], Value]:
        if value.made_by("Softmax"):
            return _extremes_of_weights
        return _unmasked_extremes if value.name in self._masks.tensors else extremes


def _peak(array: Array, masked: bool) -> float:
    if masked:
        array = array[array >= SENTINEL_BELOW]
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))


def _extremes_of_weights(op: Builder, weights: Value) -> Value:
    """A row with no key left is NaN in any precision, and the graph then zeroes it."""
    return extremes(op, op.Where(op.IsNaN(weights), 0.0, weights))


def _unmasked_extremes(op: Builder, tensor: Value) -> Value:
    return extremes(op, op.Where(op.Less(tensor, SENTINEL_BELOW), 0.0, tensor))
