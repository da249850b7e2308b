"""Runs a typed graph on the CPU with the rounding that a GPU would apply, and with no fusion of its Q/DQ."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import ConversionError, Diagnostic
from ...graph.arrays import Array, Feed
from ...graph.cpu_runner import GraphRunError, GraphRunner
from ...graph.emulation import emulate_half_types
from ...graph.files import Document, without_weights
from ...graph.floats import FP16
from ...graph.passes import copy_document
from ...graph.provenance import source_named_in
from .measurements import NOTHING, Measurement, add_measurements


class RunError(ConversionError):
    """A graph failed on its inputs, as it may when rounding changes a size or an index."""


class Emulator:
    """Runs a graph, and takes measurements inside it. It shares the memory of the weights.

    `in_place` saves a copy, and leaves the graph of no further use.
    """

    def __init__(
        self,
        typed: Document,
        measurements: Mapping[Any, Measurement] | None = None,
        in_place: bool = False,
        on_gpu: bool = False,
    ) -> None:
        document = typed if in_place else copy_document(typed)
        self._outputs = [info.name for info in document.header.graph.output]
        self._half_inputs = [value.name for value in document.graph.inputs if value.dtype == FP16]
        self._keys = list(measurements or ())
        self._measured = add_measurements(document, measurements) if measurements else {}
        emulate_half_types(document.graph)
        self._model, weights = without_weights(document)
        try:
            self._runner = GraphRunner(self._model.SerializeToString(), weights, on_gpu=on_gpu)
        except GraphRunError as error:
            raise ConversionError(self._failure("load", error)) from error

    def run(self, feed: Mapping[str, Array]) -> Feed:
        return self.measure(feed)[0]

    def measure(self, feed: Mapping[str, Array]) -> tuple[Feed, dict[Any, Array]]:
        """The outputs and the measurements. One is empty if its branch did not run, and repeats in a loop."""
        with np.errstate(over="ignore"):
            halves = {name: feed[name].astype(FP16) for name in self._half_inputs}
        try:
            values = self._runner.run({**feed, **halves})
        except GraphRunError as error:
            raise RunError(self._failure("run", error)) from error
        measured = dict.fromkeys(self._keys, NOTHING) | {key: values[name] for key, name in self._measured.items()}
        return {name: values[name] for name in self._outputs}, measured

    def _failure(self, verb: str, error: GraphRunError) -> Diagnostic:
        where = source_named_in(str(error), self._model.graph)
        return Diagnostic(f"the graph does not {verb} on the CPU: {error}", where)
