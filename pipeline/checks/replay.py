"""Runs an ONNX graph on the stored references' inputs, and compares its outputs with theirs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..graph.cpu_runner import GraphRunError, GraphRunner
from .compare import compare_outputs
from .references import Reference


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
    loaded: bool = True
    """False where ONNX Runtime refused the graph. The one mismatch then says why."""


def replay(model: Path | bytes, references: Iterable[Reference], stop_early: bool = False) -> Replay:
    usable = [reference for reference in references if reference.has_values]
    try:
        runner = GraphRunner(model)
    except GraphRunError as error:
        refused = tuple(Mismatch(reference, f"the graph does not load: {error}") for reference in usable[:1])
        return Replay(0, 0.0, refused, loaded=False)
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
