"""Takes the word of a file that pth2trt wrote, which states what the analysis knew of each tensor."""

from __future__ import annotations

from pathlib import Path

from ..files import Document, read_graph
from ..ir import Body, Value
from .analysis import refresh
from .fallback import facts_of


def read_declared(path: Path) -> Document:
    """The graph with its types, ranks and fixed sizes. It needs no profile, and the analysis can still add to it."""
    document = read_graph(path)
    _declare(document.graph)
    return document


def _declare(body: Body) -> None:
    def take(values: list[Value]) -> None:
        for value in values:
            value.facts = facts_of(value.declared, value, {}, body.region)

    take(body.inputs)
    for node in body.nodes:
        for inner in node.bodies:
            _declare(inner)
        take(node.outputs)
        if any(value.name and value.facts.shape is None for value in node.outputs):
            refresh(node)
            node.mark_stale()
