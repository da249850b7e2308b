"""Finds what is broken in a graph that was edited by hand."""

from __future__ import annotations

import onnx

from ..errors import SourceLine
from .ir import Body, Value
from .provenance import all_nodes, source_named_in, source_of


class InvalidGraph(Exception):
    def __init__(self, problem: str, where: SourceLine | None = None) -> None:
        super().__init__(problem)
        self.where = where


def check_links(body: Body, outer: frozenset[Value] = frozenset()) -> None:
    """In a sorted graph, each tensor must be made once, and before it is read."""
    made = {*outer, *body.inputs}
    for node in (*body.nodes, body.exit):
        for value in node.inputs:
            if value.name and not value.is_constant and value not in made:
                reader = "the graph returns" if node is body.exit else f"the {node.op} node {node.name!r} reads"
                raise InvalidGraph(f"{reader} {value.name!r}, {_why_missing(value, body)}", node.source)
        for inner in node.bodies:
            check_links(inner, frozenset(made))
        for value in node.outputs:
            if value.name and (value in made or value.is_constant):
                raise InvalidGraph(f"the {node.op} node {node.name!r} makes {value.name!r} a second time", node.source)
            made.add(value)


def _why_missing(value: Value, body: Body) -> str:
    if value.producer is None:
        return "which none of `graph.nodes` makes"
    if value.producer.body is body:
        return "which depends on that node's own result"
    return "which is made inside another body"


def check_operators(model: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """Holds the nodes to ONNX's schemas and to its inference of types and shapes, if the original passes them."""
    for find_fault in (_schema_fault, _inference_fault):
        if (fault := find_fault(model)) and not find_fault(original):
            raise fault


def _schema_fault(model: onnx.ModelProto) -> InvalidGraph | None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {entry.domain: entry.version for entry in model.opset_import}
    for node in all_nodes(model.graph):
        has_bodies = any(attribute.HasField("g") for attribute in node.attribute)
        if not node.domain and onnx.defs.has(node.op_type) and not has_bodies:
            try:
                onnx.checker.check_node(node, context)
            except onnx.checker.ValidationError as error:
                return InvalidGraph(_first_line(error), source_of(node))
    return None


def _inference_fault(model: onnx.ModelProto) -> InvalidGraph | None:
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    _forget_declared_types(bare.graph)
    try:
        onnx.shape_inference.infer_shapes(bare, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return InvalidGraph(_first_line(error), source_named_in(_first_line(error), model.graph))
    return None


def _forget_declared_types(graph: onnx.GraphProto) -> None:
    """Scripts leave them stale, and nothing later relies on them."""
    bodies = [attribute.g for node in all_nodes(graph) for attribute in node.attribute if attribute.HasField("g")]
    for body in (graph, *bodies):
        del body.value_info[:]
        for output in body.output:
            output.ClearField("type")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
