"""Finds the first node with which a graph fails, by trying shorter and shorter starts of it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx

from .. import progress
from ..errors import Diagnostic
from ..graph.provenance import all_nodes, source_of


def at_first_failing_node(failure: Diagnostic, graph: Path, fails_alike: Callable[[bytes], bool]) -> Diagnostic:
    """The same failure at that node's line, or unchanged if it does not happen again.

    `fails_alike` takes a serialised model, and raises TimeoutError to end the search where it is.
    """
    # TensorRT 10.3 needs the type of each output.
    model = onnx.shape_inference.infer_shapes(onnx.load(graph, load_external_data=False))
    nodes = model.graph.node
    sound, failing = 0, len(nodes) + 1
    with suppress(TimeoutError):
        while failing - sound > 1:
            count = (sound + failing) // 2
            progress.note(f"looking for the node that TensorRT fails on, among {failing - sound - 1}")
            if fails_alike(_first_nodes(model, count)):
                failing = count
            else:
                sound = count
    if failing > len(nodes):
        return failure
    node = nodes[failing - 1]
    note = f"the graph first fails so when it includes the {node.op_type} node {node.name!r}"
    if failing - sound > 1:
        note += f", or one of the {failing - sound - 1} nodes before it: the search ran out of time"
    where = next(filter(None, map(source_of, reversed(nodes[:failing]))), None)
    return replace(failure, where=where, notes=(note, *failure.notes))


def _first_nodes(model: onnx.ModelProto, count: int) -> bytes:
    """Its outputs are only the loose ends, so that TensorRT fuses it as it does the whole."""
    graph, start = model.graph, onnx.ModelProto()
    start.CopyFrom(model)
    del start.graph.node[count:], start.graph.output[:], start.graph.value_info[:]
    used_here = {name for node in all_nodes(start.graph) for name in node.input}
    used_later = {name for node in all_nodes(graph) for name in node.input} - used_here
    wanted = (used_later | {output.name for output in graph.output}) - {""}
    known = {value.name: value for value in [*graph.value_info, *graph.output]}
    ends = [name for node in start.graph.node for name in node.output if name in wanted]
    start.graph.output.extend(known.get(name) or onnx.ValueInfoProto(name=name) for name in ends)
    return bytes(start.SerializeToString())
