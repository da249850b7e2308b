"""Types, schemas and attributes, between ONNX's messages and Python."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from .ir import Body, DType, Node


@cache
def schema_of(operator: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(operator, opset)
    except onnx.defs.SchemaError:
        return None


def numpy_type(code: int) -> DType | None:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        return None


def onnx_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def node_proto(node: Node) -> onnx.NodeProto:
    """The node by itself, less its bodies. Its tensors are named `input0`, `output0` and so on."""
    inputs = [f"input{index}" if value.name else "" for index, value in enumerate(node.inputs)]
    outputs = [f"output{index}" for index in range(len(node.outputs))]
    return onnx.NodeProto(op_type=node.op, input=inputs, output=outputs, attribute=attribute_protos(node))


def attribute_protos(node: Node) -> list[AttributeProto]:
    """The node's attributes, less its bodies."""
    schema = None if node.domain else schema_of(node.op, node.body.opset)
    declared: Any = schema.attributes if schema and node.attrs else {}
    return [
        _attribute_proto(name, value, declared[name].type.value if name in declared else None)
        for name, value in node.attrs.items()
        if not isinstance(value, Body)
    ]


def _attribute_proto(name: str, value: Any, kind: Any) -> AttributeProto:
    if kind == AttributeProto.TENSOR or (kind is None and isinstance(value, np.ndarray)):
        value = numpy_helper.from_array(np.asarray(value))
    elif kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind == AttributeProto.INT:
        value = int(value)
    elif kind in (AttributeProto.INTS, AttributeProto.FLOATS):
        value = [*map(int if kind == AttributeProto.INTS else float, value)]
    elif kind is None and isinstance(value, list) and not value:
        kind = AttributeProto.INTS
    return helper.make_attribute(name, value, attr_type=kind if isinstance(value, list) else None)
