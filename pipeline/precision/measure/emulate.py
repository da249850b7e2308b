"""Runs a typed graph on the CPU with the rounding that a GPU would apply.

ONNX Runtime alone computes fp16 chains in fp32, which hides overflow; it refuses bf16; and it fuses Q/DQ into integer
kernels that saturate. So the graph is retyped to fp32, with a cast down and up after each 16-bit result, and run with
every optimisation off.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ConversionError, Diagnostic
from ...graph.arrays import Array, Feed
from ...graph.builder import Builder
from ...graph.cpu_runner import GraphRunError, GraphRunner
from ...graph.files import Document, without_weights, write_graph
from ...graph.floats import FP16, FP32, is_half
from ...graph.ir import Body, DType, Node, Value
from ...graph.operators import EXACT
from ...graph.passes import copy_document, insert_after, run_pass, set_type, shared_cast
from ...graph.provenance import source_named_in
from ...graph.shapes.declared import read_declared
from ...graph.walking import all_bodies, all_tensors
from .measurements import NOTHING, Measurement, add_measurements


def emulate_half_types(graph: Body) -> None:
    """All arithmetic is then in fp32, and every tensor holds what it held. Inputs and outputs keep their types."""
    returned = {index: value.dtype for index, value in enumerate(graph.outputs) if is_half(value)}
    for body in all_bodies(graph)[1:]:
        for value in filter(is_half, body.inputs):
            set_type(value, FP32)

    def edit(node: Node, op: Builder) -> None:
        if node.op == "Gather" and node.inputs[0].is_constant:
            return  # The rows are widened once they are picked, which is far cheaper than widening the table.
        for index, value in enumerate(node.inputs):
            if node is graph.exit and index in returned:
                node.inputs[index] = op.cast(value, returned[index])
            elif is_half(value):
                node.inputs[index] = shared_cast(op, value, FP32)
        for value in list(filter(is_half, node.outputs)):
            half = value.dtype
            set_type(value, FP32)
            if node.op not in EXACT or node.op == "Clip":
                insert_after(value, partial(_rounded, op, half))

    run_pass(graph, edit)


def _rounded(op: Builder, half: DType, value: Value) -> Value:
    return op.cast(op.cast(value, half), FP32)


def runnable_graph(typed: Path, folder: Path) -> Path:
    """A file that plain ONNX Runtime, with its optimisations off, runs as a GPU would run `typed`."""
    document = read_declared(typed)
    if not any(map(is_half, all_tensors(document.graph))):
        return typed
    emulate_half_types(document.graph)
    path = folder / f"{typed.stem}.emulated.onnx"
    write_graph(document, path)
    return path


class RunError(ConversionError):
    """A graph failed on its inputs, as it may when rounding changes a size or an index."""


class Emulator:
    """Runs a graph, and takes measurements inside it. It shares the memory of the weights.

    `in_place` saves a copy, and leaves the graph of no further use.
    """

    def __init__(
        self, typed: Document, measurements: Mapping[Any, Measurement] | None = None, in_place: bool = False
    ) -> None:
        document = typed if in_place else copy_document(typed)
        self._outputs = [info.name for info in document.header.graph.output]
        self._half_inputs = [value.name for value in document.graph.inputs if value.dtype == FP16]
        self._keys = list(measurements or ())
        self._measured = add_measurements(document, measurements) if measurements else {}
        emulate_half_types(document.graph)
        self._model, weights = without_weights(document)
        try:
            self._runner = GraphRunner(self._model.SerializeToString(), weights)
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
