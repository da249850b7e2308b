"""Passes that change types, which no rule may do. They edit a graph in place, and leave it valid.

A copy keeps all names and a pass keeps them unique, so a name means the same node or tensor in every variant.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from ..config.fix_section import FixSettings
from ..config.profile import Profile
from ..errors import ConversionError, Diagnostic
from .builder import Builder, Context
from .files import Document, rename_repeats
from .floats import is_floating
from .ir import Body, DType, Facts, Node, Value, remove_unused, replace_uses
from .protos import onnx_type
from .validation import InvalidGraph, check_links, check_types
from .walking import all_bodies, all_tensors

Edit = Callable[[Node, Builder], None]


def copy_document(document: Document) -> Document:
    """A graph to edit, which shares the memory of the weights."""
    twins: dict[Value, Value] = {}

    def twin(value: Value) -> Value:
        if value not in twins:
            twins[value] = Value(value.name, value.facts, (lambda: value.array) if value.is_constant else None)
            twins[value].declared = value.declared
        return twins[value]

    def copy_body(body: Body) -> Body:
        result = Body(body.name, body.opset, body.region)
        result.inputs = [*map(twin, body.inputs)]
        for node in body.nodes:
            attrs = {name: copy_body(item) if isinstance(item, Body) else item for name, item in node.attrs.items()}
            new = Node(node.op, [*map(twin, node.inputs)], [*map(twin, node.outputs)], attrs, result)
            new.name, new.domain, new.metadata, new.stale = node.name, node.domain, node.metadata, node.stale
            result.nodes.append(new)
        result.outputs.extend([*map(twin, body.outputs)])
        return result

    return replace(document, graph=copy_body(document.graph), header=deepcopy(document.header))


def cut(document: Document, inputs: Iterable[str], outputs: Sequence[str] | None = None) -> Document:
    """A copy that takes these tensors as given, and returns those, or its own outputs."""
    part = copy_document(document)
    graph = part.graph
    made = {value.name: value for node in graph.nodes for value in node.outputs}
    if outputs is not None:
        graph.outputs = [made[name] for name in outputs]
        del part.header.graph.output[:]
        for name in outputs:
            part.header.graph.output.add(name=name)
    for name in inputs:
        if old := made.get(name):
            graph.inputs.append(Value(name, Facts(old.facts.dtype, old.facts.shape)))
            replace_uses(old, graph.inputs[-1])
    graph.cleanup(remove_unused_graph_inputs=True)
    return part


def run_pass(graph: Body, edit: Edit) -> list[Node]:
    """Calls `edit` on each node in order: on a body before its owner, and on a body's `<return>` last.

    What it builds goes right after the node, or right before it if the node reads it. Returns the new nodes.
    """
    context = Context(graph, Profile(()), FixSettings())
    old: set[Node | Value] = {*graph.walk(), *all_tensors(graph)}

    def visit(body: Body) -> None:
        nodes: list[Node] = []
        for node in (*body.nodes, body.exit):
            for inner in node.bodies:
                visit(inner)
            op = Builder(context, node)
            edit(node, op)
            nodes += op.nodes if node is body.exit else [node, *op.nodes]
        body.nodes = nodes

    visit(graph)
    _remove_idle_casts(graph)
    for body in all_bodies(graph):
        body.sort()
    try:
        check_links(graph)
        check_types(graph)
    except InvalidGraph as error:
        raise ConversionError(Diagnostic(f"a change of precision broke the graph: {error}", error.where)) from error
    make_names_unique(graph, old)
    return [node for node in graph.walk() if node not in old]


def _remove_idle_casts(graph: Body) -> None:
    """Those that a change of types has left with nothing to do."""
    for node in list(graph.walk()):
        if node.op == "Cast" and is_floating(node.inputs[0]) and node.inputs[0].dtype == node.outputs[0].dtype:
            replace_uses(node.outputs[0], node.inputs[0])
            remove_unused([node])


def make_names_unique(graph: Body, settled: Collection[Node | Value] = ()) -> None:
    """Of the nodes and of the tensors, across all bodies. What is `settled` keeps its name."""
    rename_repeats(sorted(graph.walk(), key=lambda node: node not in settled))
    rename_repeats(sorted(all_tensors(graph), key=lambda value: value not in settled))


def shared(op: Builder, key: Hashable, build: Callable[[], Value]) -> Value:
    """Builds a tensor, unless this pass has built one for the same key that can be seen from here."""
    for body in op.body.scopes():
        if (body, key) in op.context.memo:
            found: Value = op.context.memo[body, key]
            return found
    built = op.context.memo[op.body, key] = build()
    return built


def shared_cast(op: Builder, value: Value, dtype: DType) -> Value:
    """One cast for all that read the tensor in this type. It belongs to the line that made the tensor."""

    def build() -> Value:
        own = Builder(op.context, value.producer or op.root, op.body)
        cast = own.Cast(value, to=dtype)
        op.nodes += own.nodes
        return cast

    return value if value.dtype == dtype else shared(op, (value, dtype), build)


def insert_after(value: Value, build: Callable[[Value], Value]) -> None:
    """Puts new nodes between a tensor's producer and all that read it. Their result takes the tensor's place."""
    producer, before = value.inputs[0], Value(value.name, value.facts)
    producer.outputs[producer.outputs.index(value)] = before
    build(before).inputs[0].outputs[0] = value


def set_type(value: Value, dtype: DType) -> None:
    """Changes a tensor's type, and the attribute of its producer that states it, if there is one."""
    if node := value.producer:
        for name in ("to", "dtype", "output_dtype"):
            if node.attrs.get(name) == onnx_type(value.dtype):
                node.attrs[name] = onnx_type(dtype)
        if node.op == "ConstantOfShape":
            with np.errstate(over="ignore"):
                node.attrs["value"] = np.asarray(node.attrs.get("value", [0])).astype(dtype)
    value.facts = Facts(dtype, value.facts.shape)
    if value.declared:
        value.declared = deepcopy(value.declared)
        value.declared.tensor_type.elem_type = onnx_type(dtype)
