"""Finds what is broken in a graph that a function or a pass has edited."""

from __future__ import annotations

from functools import cache

import onnx

from ..errors import SourceLine
from .ir import Body, DType, Node, Value
from .protos import numpy_type, schema_of
from .provenance import all_nodes, source_named_in, source_of

Slot = tuple[str, frozenset[DType | None]]
"""The type variable of an input or output, and the types that it may stand for. Empty where each tensor has its own."""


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


def check_types(graph: Body) -> None:
    """Holds the types that the analysis knows to ONNX's schemas. It is cheap enough to follow every pass."""
    for node in graph.walk():
        if problem := _type_problem(node):
            raise InvalidGraph(f"the {node.op} node {node.name!r} {problem}", node.source)


def _type_problem(node: Node) -> str:
    if node.op == "Cast" and numpy_type(node.attrs["to"]) != node.outputs[0].dtype:
        return f"does not give {node.outputs[0].dtype}"
    bound: dict[str, DType] = {}
    for values, slots in zip((node.inputs, node.outputs), _slots(node.full_name, node.body.opset), strict=True):
        for index, value in enumerate(values):
            if not slots or (dtype := value.facts.dtype) is None:
                continue
            variable, allowed = slots[min(index, len(slots) - 1)]
            if dtype not in allowed:
                return f"does not take {dtype}"
            if variable and bound.setdefault(variable, dtype) != dtype:
                return f"mixes {bound[variable]} with {dtype}"
    return ""


@cache
def _slots(operator: str, opset: int) -> tuple[list[Slot], list[Slot]]:
    """Of the inputs and of the outputs. The last of each repeats."""
    schema = schema_of(operator, opset)
    if schema is None:
        return [], []
    types = {f"tensor({name.lower()})": numpy_type(code) for name, code in onnx.TensorProto.DataType.items()}

    def slot(formal: onnx.defs.OpSchema.FormalParameter) -> Slot:
        return formal.type_str if formal.is_homogeneous else "", frozenset(map(types.get, formal.types))

    return [*map(slot, schema.inputs)], [*map(slot, schema.outputs)]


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
