"""Keeps the model's source line on each ONNX node, as node metadata."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from ..errors import SourceLine, source_line_from

if TYPE_CHECKING:
    import onnx

SOURCE_KEY = "pth2trt.source"


def encode(source: SourceLine) -> str:
    return json.dumps(asdict(source), separators=(",", ":"))


def decode(text: str) -> SourceLine | None:
    """The line that `encode` wrote, or None: a user's ONNX file may hold anything under our key."""
    try:
        return source_line_from(json.loads(text))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def source_of(node: onnx.NodeProto) -> SourceLine | None:
    return next((decode(entry.value) for entry in node.metadata_props if entry.key == SOURCE_KEY), None)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Every node, those in If and Loop bodies too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def source_named_in(text: str, graph: onnx.GraphProto) -> SourceLine | None:
    """The line behind the node that another tool's error message names. The longest name wins."""
    named = sorted((n for n in all_nodes(graph) if n.name and n.name in text), key=lambda n: -len(n.name))
    return next(filter(None, map(source_of, named)), None)
