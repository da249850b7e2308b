"""Starts each trial of the ranking where its layers begin, from what the fp32 graph has there."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...graph.arrays import Feed
from ...graph.files import Document
from ...graph.ir import Node
from ...graph.passes import cut
from ..measure.emulate import Emulator
from ..measure.share import weight_behind

_PLACES = 8
"""Each holds a few activations for each sample."""


class Resumer:
    def __init__(self, exact: Document, feeds: Sequence[Feed]) -> None:
        self._exact, nodes = exact, exact.graph.nodes
        self._positions = {inner.name: index for index, node in enumerate(nodes) for inner in _with_bodies(node)}
        starts = sorted({len(nodes) * place // _PLACES for place in range(_PLACES)})
        self._crossing = {start: self._tensors_across(start) for start in starts}
        names = list(dict.fromkeys(name for crossing in self._crossing.values() for name in crossing))
        emulator = Emulator(cut(exact, (), names), in_place=True) if names else None
        self.given = [emulator.run(feed) if emulator else {} for feed in feeds]
        """For each feed, the tensors that a trial may start from."""

    def rest_from(self, names: Collection[str]) -> Document:
        """A copy of the graph that leaves out most of what comes before these nodes."""
        first = min(self._positions[name] for name in names)
        return cut(self._exact, self._crossing[max(start for start in self._crossing if start <= first)])

    def _tensors_across(self, start: int) -> list[str]:
        """What an If or a Loop reads, and the graph's outputs, are computed again."""
        graph = self._exact.graph
        read = {value for node in graph.nodes[start:] for value in node.inputs}
        made = (value for node in graph.nodes[:start] for value in node.outputs)
        known = (value for value in made if value.facts.dtype is not None and value.facts.shape is not None)
        return [
            value.name for value in known if value in read and value not in graph.outputs and not weight_behind(value)
        ]


def _with_bodies(node: Node) -> list[Node]:
    return [node, *(inner for body in node.bodies for inner in body.walk())]
