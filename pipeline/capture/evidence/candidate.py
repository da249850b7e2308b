"""A graph that may become the export, held against PyTorch's answers."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ...checks.compare import Comparison, compare_outputs
from ...graph.arrays import Feed
from ...graph.cpu_runner import GraphRunError, GraphRunner
from ...graph.onnx_files import data_file
from ...progress import note
from ..to_onnx.interface import write
from .near_ties import differ_only_at_near_ties
from .probing import Probe, ProbeSet

_REDRAWS = 12
_NUDGES = 3
_NUDGE = 4e-7
"""A few units in the last place of a float32."""


@dataclass(frozen=True)
class Failure:
    probe: Probe
    problem: str
    tied: bool = False
    run_error: str = ""
    """What ONNX Runtime said, where the graph did not run."""


class Candidate:
    def __init__(self, model: ir.Model, destination: Path, scratch: Path) -> None:
        self.model, self._destination = model, destination
        self.path = Path(tempfile.mkdtemp(dir=scratch)) / destination.name
        write(model, self.path)
        self._runner: GraphRunner | None = None
        self.results: dict[Probe, Comparison] = {}
        self._run_errors: dict[Probe, str] = {}

    def run(self, feed: Feed) -> Feed:
        self._runner = self._runner or GraphRunner(self.path)
        return self._runner.run(feed)

    def compare(self, probe: Probe) -> Comparison:
        if probe not in self.results:
            note(f"comparing with PyTorch at {probe.label}")
            try:
                self.results[probe] = compare_outputs(self.run(probe.inputs), probe.outputs)
            except GraphRunError as error:
                self._run_errors[probe] = str(error)
                self.results[probe] = Comparison(f"the graph does not run: {error}")
        return self.results[probe]

    def failures(self, probes: Iterable[Probe], source: ProbeSet) -> list[Failure]:
        found: list[Failure] = []
        for probe in [probe for probe in probes if probe.outputs]:
            if problem := self.compare(probe).problem:
                tied = self._is_tied(probe, source)
                # One failure settles the matter, so the probes after it are not drawn again.
                if found or not (tied and self._redrawn(probe, source)):
                    found.append(Failure(probe, problem, tied, self._run_errors.get(probe, "")))
        return found

    def gives_shapes_of(self, probe: Probe) -> bool:
        try:
            return all(array.shape == probe.outputs[name].shape for name, array in self.run(probe.inputs).items())
        except GraphRunError:
            return False

    def has(self, op_type: str) -> bool:
        return any(node.op_type == op_type for node in self.model.graph.all_nodes())

    def promote(self) -> None:
        self._runner = None
        data_file(self._destination).unlink(missing_ok=True)
        for file in self.path.parent.iterdir():
            os.replace(file, self._destination.with_name(file.name))

    def _is_tied(self, probe: Probe, source: ProbeSet) -> bool:
        """Whether the values fall on a near tie, as in a sort, which rounding decides."""
        if not probe.outputs or not self.compare(probe).output:
            return False
        return differ_only_at_near_ties(self.run(probe.inputs), probe.outputs) or _is_unstable(probe, source)

    def _redrawn(self, probe: Probe, source: ProbeSet) -> bool:
        """Give a probe other random values, until they meet no tie. True if the graph is right on those."""
        if probe.origin == "data":
            return False
        for _ in range(_REDRAWS):
            fresh = source.call(probe.sizes, source.random(probe.sizes), "random")
            if fresh.outputs and not self.compare(fresh).problem:
                probe.inputs, probe.outputs, probe.origin = fresh.inputs, fresh.outputs, fresh.origin
                self.results[probe] = self.results.pop(fresh)
                source.redrawn += 1
                return True
            tied = self._is_tied(fresh, source)
            self.results.pop(fresh, None)
            if not tied:
                break
        return False


def _is_unstable(probe: Probe, source: ProbeSet) -> bool:
    generator = np.random.default_rng(0)
    for _ in range(_NUDGES):
        nudged = {
            name: np.asarray(x * (1 + _NUDGE * generator.choice([-1, 1], x.shape)), x.dtype)
            if x.dtype.kind == "f"
            else x
            for name, x in probe.inputs.items()
        }
        outputs = source.call(probe.sizes, nudged, probe.origin).outputs
        if outputs and compare_outputs(outputs, probe.outputs).problem:
            return True
    return False
