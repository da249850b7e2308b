"""Gives a graph the config's names, and writes it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from ...config.profile import Profile, evaluate, names_in
from ...errors import SourceLine
from ...graph import provenance
from ...graph.onnx_files import save_model

IR_VERSION = 10
"""The first with metadata on nodes."""


def declared_shape(shape: Sequence[int | str], profile: Profile) -> ir.Shape:
    """A dimension that has only one size is a number."""
    fixed = {name: dim.min for name, dim in profile.dims.items() if dim.min == dim.max}
    return ir.Shape([evaluate(size, fixed) if names_in(size) <= fixed.keys() else size for size in shape])


def name_interface(model: ir.Model, profile: Profile, outputs: Sequence[str]) -> None:
    """Name the inputs and outputs, and give every other value and node a name that is its own."""
    graph = model.graph
    for index, value in enumerate(list(graph.outputs)):
        node = value.producer()
        if node is None or value in graph.outputs[:index]:
            copy = ir.node("Identity", [value], metadata_props=dict(node.metadata_props) if node else None)
            copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
            graph.append(copy)
            graph.outputs[index] = copy.outputs[0]
    _make_names_unique(model, {*outputs, *(spec.name for spec in profile.inputs)})
    for value, spec in zip(graph.inputs, profile.inputs, strict=True):
        value.name, value.shape = spec.name, declared_shape(spec.shape, profile)
    for value, name in zip(graph.outputs, outputs, strict=True):
        value.name = name
    model.ir_version = max(model.ir_version, IR_VERSION)


def _make_names_unique(model: ir.Model, taken: set[str]) -> None:
    uses: dict[str, int] = {}

    def fresh(wanted: str) -> str:
        name = wanted
        while name in taken:
            uses[wanted] = uses.get(wanted, 0) + 1
            name = f"{wanted}_{uses[wanted]}"
        taken.add(name)
        return name

    for graph in model.graphs():
        initializers = list(graph.initializers.values())
        graph.initializers.clear()
        for value in initializers:
            value.name = fresh((value.name or "constant").removeprefix("model."))
            value.metadata_props.clear()
            graph.initializers.add(value)
        for value in graph.inputs:
            value.name = fresh(value.name or "input")
            value.metadata_props.clear()
        for node in graph:
            node.name = fresh(node.name or node.op_type)
            for value in node.outputs:
                if value.name or value.uses() or value.is_graph_output():
                    value.name = fresh(value.name or "value")
                    value.metadata_props.clear()


def forget_inner_shapes(model: ir.Model) -> None:
    """The exporter's shapes hold only where its guards do, and name symbols that mean nothing outside it."""
    for graph in model.graphs():
        for node in graph:
            for value in node.outputs:
                if value.shape is not None:
                    value.shape = ir.Shape([None] * len(value.shape))


def source_of(node: ir.Node) -> SourceLine | None:
    return provenance.decode(node.metadata_props.get(provenance.SOURCE_KEY, ""))


def last_line(model: ir.Model) -> SourceLine | None:
    return next(filter(None, map(source_of, reversed(model.graph))), None)


def write(model: ir.Model, path: Path) -> None:
    """The main graph's numbers go to the weight writer, one tensor at a time. The rest is part of the graph."""
    initializers = model.graph.initializers
    tensors = {name: value.const_value for name, value in initializers.items() if value.const_value is not None}
    weights = {name: tensor for name, tensor in tensors.items() if tensor.dtype != ir.DataType.STRING}
    taken_out = [initializers.pop(name) for name in weights]
    try:
        without_weights = ir.to_proto(model)
    finally:
        for value in taken_out:
            initializers.add(value)
    arrays = ((name, tensor.numpy()) for name, tensor in weights.items())
    save_model(without_weights, path, arrays, sum(tensor.nbytes for tensor in weights.values()))
