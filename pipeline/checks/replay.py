"""Runs an ONNX graph on the stored references' inputs, and compares its outputs with theirs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..config.profile import Profile
from ..graph.arrays import Feed
from ..graph.cpu_runner import GraphRunError, GraphRunner
from .arbitration import REDRAWS, Ruling, arbitrate
from .compare import Comparison
from .detection_ties import aligned
from .detections import Thresholds
from .jittered_graph import JitteredGraph
from .probes import random_feed
from .references import ORDINARY, Reference, Rounding
from .sequence import first_drift

_FIRST_FRESH_SEED = 1 << 30
_DOES_NOT_RUN = "the graph does not run"


@dataclass(frozen=True)
class Mismatch:
    reference: Reference
    problem: str

    @property
    def does_not_run(self) -> bool:
        return self.problem.startswith(_DOES_NOT_RUN)


@dataclass(frozen=True)
class Replay:
    """A graph held against every reference that has values."""

    compared: int
    largest_error: float
    mismatches: tuple[Mismatch, ...]
    loaded: bool = True
    """False where ONNX Runtime refused the graph. The one mismatch then says why."""
    tied: int = 0
    """How many references decided nothing, since rounding alone changes their outputs."""


class ExportedGraph:
    """Stands in for PyTorch, with which it was found to agree, where a reference alone cannot decide."""

    def __init__(self, graph: Path, profile: Profile | None = None) -> None:
        self._graph, self._profile = graph, profile
        self.jittered = JitteredGraph(graph)

    def ruling(self, runner: GraphRunner, feed: Feed, want: Feed, rounding: Rounding) -> Ruling:
        """On the runner's outputs. Those of `postprocess` are first put in the reference's order."""
        if not (thresholds := Thresholds.among(runner.session.get_modelmeta().custom_metadata_map)):
            return arbitrate(runner.run(feed), feed, want, rounding, self.jittered)

        def jittered(feed: Feed, amplitude: float, seed: int) -> Feed | None:
            outputs = self.jittered(feed, amplitude, seed)
            return outputs and aligned(outputs, want, thresholds)

        return arbitrate(aligned(runner.run(feed), want, thresholds), feed, want, rounding, jittered)

    def on_fresh_values(self, runner: GraphRunner, reference: Reference) -> Ruling | None:
        """The ruling at the reference's sizes, on the first random values that meet no tie."""
        if self._profile is None or reference.origin not in ORDINARY:
            return None
        exported = GraphRunner(self._graph)
        for seed in range(_FIRST_FRESH_SEED, _FIRST_FRESH_SEED + REDRAWS):
            feed = random_feed(self._profile, reference.sizes, seed)
            try:
                want = exported.run(feed)
            except GraphRunError:
                continue  # the model takes only its own data
            if (ruling := self.ruling(runner, feed, want, Rounding())).outcome != "unstable":
                return ruling
        return None


def replay(
    model: Path, references: Iterable[Reference], stop_early: bool = False, exported: ExportedGraph | None = None
) -> Replay:
    """`exported` is the graph that this one was made from. Without it, the graph itself shows where its ties are."""
    usable = [reference for reference in references if reference.has_values]
    try:
        runner = GraphRunner(model)
    except GraphRunError as error:
        refused = tuple(Mismatch(reference, f"the graph does not load: {error}") for reference in usable[:1])
        return Replay(0, 0.0, refused, loaded=False)
    exported = exported or ExportedGraph(model)
    compared, largest, mismatches, tied = 0, 0.0, [], []
    for reference in usable:
        ruling = _ruling(runner, reference, exported)
        if ruling.outcome == "unstable":
            tied.append(Mismatch(reference, f"rounding alone changes the result: {ruling.comparison.problem}"))
            continue
        compared, largest = compared + 1, max(largest, ruling.comparison.error)
        if ruling.comparison.problem:
            mismatches.append(Mismatch(reference, ruling.comparison.problem))
            if stop_early:
                break
    if not compared and len(tied) > 1:
        mismatches = tied  # nothing shows that the graph is right
    if not mismatches:
        mismatches = drift(runner, usable, exported)
    return Replay(compared, largest, tuple(mismatches), tied=len(tied))


def drift(runner: GraphRunner, references: list[Reference], exported: ExportedGraph) -> list[Mismatch]:
    """For a graph that is right on each call alone: where the sequence goes wrong once it carries its own state."""
    try:
        found = first_drift(runner.run, references, exported.jittered)
    except GraphRunError as error:
        start = next(reference for reference in references if reference.call)
        return [Mismatch(start, f"{_DOES_NOT_RUN} on its own state: {error}")]
    return [Mismatch(*found)] if found else []


def _ruling(runner: GraphRunner, reference: Reference, exported: ExportedGraph) -> Ruling:
    feed = reference.inputs()
    try:
        ruling = exported.ruling(runner, feed, reference.outputs(), reference.rounding())
        if ruling.outcome == "unstable":
            return exported.on_fresh_values(runner, reference) or ruling
    except GraphRunError as error:
        return Ruling("wrong", Comparison(f"{_DOES_NOT_RUN}: {error}"))
    return ruling
