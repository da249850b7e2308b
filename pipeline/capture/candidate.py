"""A graph that may become the export, held against PyTorch's answers."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from .. import provenance
from ..compare import Comparison, compare_outputs
from ..errors import SourceLine
from ..graph_runner import GraphRunError, GraphRunner
from ..onnx_files import data_file
from ..probes import Feed
from ..progress import note
from .graphs.interface import write
from .probing import Probe, ProbeSet

_REDRAWS = 3
_NUDGE = 4e-7
"""A few units in the last place of a float32."""


@dataclass(frozen=True)
class Failure:
    probe: Probe
    problem: str


class Candidate:
    def __init__(self, model: ir.Model, destination: Path, scratch: Path) -> None:
        self.model, self._destination = model, destination
        self.path = Path(tempfile.mkdtemp(dir=scratch)) / destination.name
        write(model, self.path)
        self._runner: GraphRunner | None = None
        self.results: dict[Probe, Comparison] = {}

    def run(self, feed: Feed) -> Feed:
        self._runner = self._runner or GraphRunner(self.path)
        return self._runner.run(feed)

    def compare(self, probe: Probe) -> Comparison:
        if probe not in self.results:
            note(f"comparing with PyTorch at {probe.label}")
            try:
                self.results[probe] = compare_outputs(self.run(probe.inputs), probe.outputs)
            except GraphRunError as error:
                self.results[probe] = Comparison(f"the graph does not run: {error}")
        return self.results[probe]

    def failures(self, probes: Iterable[Probe], source: ProbeSet) -> list[Failure]:
        found = []
        for probe in [probe for probe in probes if probe.outputs]:
            if self.compare(probe).problem and not self._was_a_tie(probe, source):
                found.append(Failure(probe, self.compare(probe).problem or ""))
        return found

    def gives_shapes_of(self, probe: Probe) -> bool:
        try:
            return all(array.shape == probe.outputs[name].shape for name, array in self.run(probe.inputs).items())
        except GraphRunError:
            return False

    def has(self, op_type: str) -> bool:
        return any(node.op_type == op_type for node in self.model.graph.all_nodes())

    def last_line(self) -> SourceLine | None:
        stored = (node.metadata_props.get(provenance.SOURCE_KEY, "") for node in reversed(self.model.graph))
        return next(filter(None, map(provenance.decode, stored)), None)

    def promote(self) -> None:
        self._runner = None
        data_file(self._destination).unlink(missing_ok=True)
        for file in self.path.parent.iterdir():
            os.replace(file, self._destination.with_name(file.name))

    def _was_a_tie(self, probe: Probe, source: ProbeSet) -> bool:
        """Replace random values that fall on a near tie, as in a sort, where PyTorch does not agree with itself."""
        if probe.origin == "data" or not self.compare(probe).output:
            return False
        current = probe
        for _ in range(_REDRAWS):
            if not _is_unstable(current, source):
                return False
            current = source.call(probe.sizes, source.random(probe.sizes), "random")
            if current.outputs and not self.compare(current).problem:
                probe.inputs, probe.outputs, probe.origin = current.inputs, current.outputs, current.origin
                self.results[probe] = self.results.pop(current)
                source.redrawn += 1
                return True
        return False


def _is_unstable(probe: Probe, source: ProbeSet) -> bool:
    generator = np.random.default_rng(0)
    for _ in range(_REDRAWS if probe.outputs else 0):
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
