"""Holds the types that the analysis knows to ONNX's schemas. It is cheap enough to follow every pass."""

from __future__ import annotations

from functools import cache

import onnx

from .ir import Body, DType, Node
from .protos import numpy_type, schema_of
from .validation import InvalidGraph

Slot = tuple[str, frozenset[DType | None]]
"""The type variable of an input or output, and the types that it may stand for. Empty where each tensor has its own."""


def check_types(graph: Body) -> None:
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
