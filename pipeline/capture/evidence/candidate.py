"""A graph that may become the export, held against PyTorch's answers."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from ...checks.arbitration import REDRAWS, arbitrate
from ...checks.compare import Comparison, compare_outputs
from ...checks.references import ORDINARY
from ...graph.arrays import Feed
from ...graph.cpu_runner import GraphRunError, GraphRunner
from ...graph.onnx_files import data_file
from ...progress import note
from ..to_onnx.interface import write
from .probing import Probe, ProbeSet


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
        self._rulings: dict[Probe, str] = {}

    def run(self, feed: Feed) -> Feed:
        self._runner = self._runner or GraphRunner(self.path)
        return self._runner.run(feed)

    def compare(self, probe: Probe) -> Comparison:
        if probe not in self.results:
            note(f"comparing with PyTorch at {probe.label}")
            try:
                self.results[probe] = compare_outputs(
                    self.run(probe.inputs), probe.outputs, probe.rounding.least_scales
                )
            except GraphRunError as error:
                self._run_errors[probe] = str(error)
                self.results[probe] = Comparison(f"the graph does not run: {error}")
        return self.results[probe]

    def failures(self, probes: Iterable[Probe], source: ProbeSet) -> list[Failure]:
        """A probe on which rounding decides PyTorch's own result gets other values, or else is set aside."""
        answered, found = [probe for probe in probes if probe.outputs], list[Failure]()
        # Small probes are the cheapest to arbitrate, and the first wrong one settles the matter.
        for probe in sorted(answered, key=lambda probe: sum(array.size for array in probe.inputs.values())):
            if any(not failure.tied for failure in found):
                outcome = "wrong" if self.compare(probe).problem else "right"
            else:
                outcome = self._outcome(probe, source)
            if outcome == "unstable" and probe.origin == "edge":
                source.all.remove(probe)
                source.edges_set_aside += 1
                continue
            if outcome == "unstable":
                outcome = self._redrawn(probe, source)
            if outcome != "right":
                problem = self.results[probe].problem or ""
                found.append(Failure(probe, problem, outcome == "unstable", self._run_errors.get(probe, "")))
        agreed = any(probe.origin in ORDINARY and not self.results[probe].problem for probe in answered)
        if agreed and all(failure.tied for failure in found):
            for failure in found:
                failure.probe.inputs, failure.probe.outputs, failure.probe.always_tied = {}, {}, True
            return []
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

    def _outcome(self, probe: Probe, source: ProbeSet) -> str:
        if not self.compare(probe).problem:
            return "right"
        if probe in self._run_errors:
            return "wrong"
        if probe not in self._rulings:
            note(f"seeing how far rounding moves PyTorch at {probe.label}")
            got, model = self.run(probe.inputs), source.reference
            ruling = arbitrate(got, probe.inputs, probe.outputs, probe.rounding, model.jittered, model.in_float64)
            self._rulings[probe], self.results[probe] = ruling.outcome, ruling.comparison
        return self._rulings[probe]

    def _redrawn(self, probe: Probe, source: ProbeSet) -> str:
        """Give a probe other random values, until they meet no tie. The outcome is that on those."""
        for _ in range(REDRAWS):
            fresh = source.call_on_noise(probe.sizes)
            if not fresh.outputs:
                break
            outcome, comparison = self._outcome(fresh, source), self.results.pop(fresh)
            self._rulings.pop(fresh, None)
            if outcome != "unstable":
                probe.inputs, probe.outputs = fresh.inputs, fresh.outputs
                probe.origin, probe.rounding = fresh.origin, fresh.rounding
                probe.pattern, probe.call = "", 0
                self._rulings[probe], self.results[probe] = outcome, comparison
                source.redrawn += 1
                return outcome
        return "unstable"
