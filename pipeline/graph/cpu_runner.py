"""Runs an ONNX graph on the CPU, and compares it with the stored references."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from ..checks.compare import compare_outputs
from ..checks.probes import Array, Feed
from ..checks.references import Reference


class GraphRunError(Exception):
    """ONNX Runtime could not load or run the graph. The text often names the node."""


class GraphRunner:
    """The graph as it is written: ONNX Runtime's own rewrites are off, since some change the result."""

    def __init__(self, model: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_prepacking", "1")  # it would copy every weight
        source = model if isinstance(model, bytes) else str(model)
        try:
            self.session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise GraphRunError(str(error)) from error

    def run(self, feed: Mapping[str, Array]) -> Feed:
        names = [output.name for output in self.session.get_outputs()]
        try:
            values = self.session.run(names, {i.name: feed[i.name] for i in self.session.get_inputs()})
        except Exception as error:
            raise GraphRunError(str(error)) from error
        return dict(zip(names, map(np.asarray, values), strict=True))


@dataclass(frozen=True)
class Mismatch:
    reference: Reference
    problem: str


@dataclass(frozen=True)
class Replay:
    """A graph held against every reference that has values."""

    compared: int
    largest_error: float
    mismatches: tuple[Mismatch, ...]


def replay(model: Path | bytes, references: Iterable[Reference], stop_early: bool = False) -> Replay:
    usable = [reference for reference in references if reference.has_values]
    try:
        runner = GraphRunner(model)
    except GraphRunError as error:
        return Replay(0, 0.0, tuple(Mismatch(r, f"the graph does not load: {error}") for r in usable[:1]))
    compared, largest, mismatches = 0, 0.0, []
    for reference in usable:
        compared += 1
        try:
            result = compare_outputs(runner.run(reference.inputs()), reference.outputs())
            problem, largest = result.problem, max(largest, result.error)
        except GraphRunError as error:
            problem = f"the graph does not run: {error}"
        if problem:
            mismatches.append(Mismatch(reference, problem))
            if stop_early:
                break
    return Replay(compared, largest, tuple(mismatches))
