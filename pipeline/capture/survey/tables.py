"""How many rows the tables have that a graph's inputs index."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx
import onnx.inliner
import torch

_ONNX_LAYOUT = (
    "Cast",
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Expand",
    "Tile",
    "Slice",
)
_ATEN_LAYOUT = (
    "view",
    "reshape",
    "flatten",
    "squeeze",
    "unsqueeze",
    "transpose",
    "permute",
    "expand",
    "slice",
    "to",
    "_to_copy",
    "clone",
    "contiguous",
)
_LOOKUPS = {"Gather": [(1, 0)], "GatherBlockQuantized": [(1, 0)], "EmbedLayerNormalization": [(0, 2), (1, 4)]}
"""The positions of the indices and of their table. The last two are ONNX Runtime's, as its optimiser writes them."""


def onnx_table_rows(model: onnx.ModelProto) -> dict[str, int]:
    """By input, of the smallest table."""
    graph = (onnx.inliner.inline_local_functions(model) if model.functions else model).graph
    origins = {value.name: value.name for value in graph.input}
    shapes: dict[str, list[int]] = {}
    rows: dict[str, int] = {}
    for node in _nodes(graph, shapes):
        first, attributes = next(iter(node.input), ""), {each.name: each for each in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            shapes[node.output[0]] = list(attributes["value"].t.dims)
        elif node.op_type in ("Cast", "Identity", "DequantizeLinear") and first in shapes:
            shapes[node.output[0]] = shapes[first]
        elif node.op_type in (*_ONNX_LAYOUT, "Gather") and first in origins and first not in shapes:
            origins[node.output[0]] = origins[first]
        for indices, table in _LOOKUPS.get(node.op_type, ()):
            if table < len(node.input) and (name := origins.get(node.input[indices])) and node.input[table] in shapes:
                count = shapes[node.input[table]][attributes["axis"].i if "axis" in attributes else 0]
                rows[name] = min(count, rows.get(name, count))
    return rows


def _nodes(graph: onnx.GraphProto, shapes: dict[str, list[int]]) -> Iterator[onnx.NodeProto]:
    """With those inside each If and Loop. Notes the shapes of the weights on the way."""
    shapes.update({tensor.name: list(tensor.dims) for tensor in graph.initializer})
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g, shapes)


def program_table_rows(program: torch.export.ExportedProgram) -> dict[str, int]:
    origins: dict[Any, str] = {node: node.name for node in program.graph.nodes if node.op == "placeholder"}
    rows: dict[str, int] = {}
    for node in program.graph.nodes:
        operator = getattr(node.target, "__name__", "").partition(".")[0]
        if operator in _ATEN_LAYOUT and node.args[0] in origins:
            origins[node] = origins[node.args[0]]
        elif operator in ("embedding", "embedding_bag") and (name := origins.get(node.args[1])):
            count = node.args[0].meta["val"].shape[0]
            if isinstance(count, int):
                rows[name] = min(count, rows.get(name, count))
    return rows
