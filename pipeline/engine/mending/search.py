"""Finds the first step at which an engine goes wrong, and the fewest steps that show it.

A part of the graph runs on the GPU, and all the rest on the CPU. The part is wrong if the graph's own outputs then
fail the check. So no tensor inside needs a tolerance of its own, and what rounding alone changes there is not blamed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ... import progress
from ...config import Config
from ...errors import ConversionError
from ...graph.arrays import Feed
from ...graph.cpu_runner import GraphRunError
from ...graph.files import Document, write_graph
from ...graph.ir import Node
from .failing_call import FailingCall
from .parts import Cutter, Part, run_on_cpu
from .steps import Steps
from .trials import Trials


@dataclass(frozen=True)
class Fault:
    steps: tuple[Node, ...]
    """In order. The last is the first whose result is wrong."""
    part: Part
    got: Feed
    """The part's outputs on the GPU, if it gave any."""
    is_smallest: bool = False
    """False while the search goes on, and where it ran out of time."""


class Search:
    def __init__(self, document: Document, failing: FailingCall, config: Config, trials: Trials, scratch: Path) -> None:
        self.document, self.failing = document, failing
        self._trials, self._graph = trials, scratch / "part.onnx"
        self._steps = Steps(document.graph)
        self._cutter = Cutter(document, config, failing.feed, failing.call.profile)
        self._best: Fault | None = None

    def is_right_on_cpu(self) -> bool:
        return not self.failing.ran or not self._leads_to_failure({})

    def find(self) -> Fault | None:
        """None if no part shows the fault."""
        with suppress(TimeoutError):
            if last := self._first_wrong_step():
                self._shrink(self._steps.nearest_first(last))
                assert self._best
                return Fault(self._best.steps, self._best.part, self._best.got, is_smallest=True)
        return self._best

    def passes(self, part: Part, outputs: Sequence[str]) -> bool:
        """Whether a changed part is right. `outputs` are those that it had before."""
        with suppress(ConversionError):
            got = self._on_gpu(part)
            if got is not None:
                return not self.failing.ran or not self._leads_to_failure({name: got[name] for name in outputs})
        return False

    def _first_wrong_step(self) -> Node | None:
        nodes = self._steps.nodes
        counts = list(range(1, len(nodes) + 1))
        while counts:
            progress.note(f"looking for the place where the engine goes wrong, among {len(counts)}")
            middle = (len(counts) - 1) // 2
            shows = self._shows_fault(nodes[: counts[middle]])
            if shows is None:
                del counts[middle]
            else:
                counts = counts[:middle] if shows else counts[middle + 1 :]
        return self._best.steps[-1] if self._best else None

    def _shrink(self, nearest: list[Node]) -> None:
        """Most faults lie in a few neighbours, which are also the quickest to build."""
        progress.note("looking for the smallest graph that shows the fault")
        count = 1
        while count < len(nearest) and not self._shows_fault(nearest[:count]):
            count *= 2
        kept = nearest[:count]
        for size in _halvings(len(kept)):
            for start in reversed(range(1, len(kept), size)):
                fewer = kept[:start] + kept[start + size :]
                if len(fewer) > 1 and self._shows_fault(fewer):
                    kept = fewer

    def _shows_fault(self, steps: Sequence[Node]) -> bool | None:
        """None where the cut itself keeps the part from building or running."""
        inputs, outputs = self._steps.inputs_of(steps), self._steps.outputs_of(steps)
        if not outputs:
            return None
        part = self._cutter.part([value.name for value in inputs], [value.name for value in outputs])
        try:
            got = self._on_gpu(part)
        except ConversionError:
            if self.failing.ran:
                return None
            got = {}
        else:
            if got is None:
                return None
            if not (self.failing.ran and self._leads_to_failure(got)):
                return False
        inside = set(steps)
        self._best = Fault(tuple(node for node in self._steps.nodes if node in inside), part, got)
        return True

    def _on_gpu(self, part: Part) -> Feed | None:
        write_graph(part.document, self._graph)
        if not self._trials.build(self._graph, part.config):
            return None
        return self._trials.run(self._graph.with_suffix(".engine"), part.config, part.feed, self.failing.call)

    def _leads_to_failure(self, tensors: Feed) -> bool:
        names = [value.name for value in self.document.graph.outputs]
        try:
            return self.failing.is_wrong(run_on_cpu(self.document, self.failing.feed | tensors, names))
        except GraphRunError:  # A wrong size or index.
            return True


def _halvings(count: int) -> Iterator[int]:
    while count > 1:
        count = (count + 1) // 2
        yield count
