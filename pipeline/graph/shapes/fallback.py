"""ONNX's own inference, for the operators that have none here."""

from __future__ import annotations

import onnx
from onnx import helper, numpy_helper

from ..ir import SMALL, Facts, Node, Value
from ..protos import node_proto, numpy_type, onnx_type, schema_of
from ..prover import Prover
from ..sizes import Size


def facts_from_onnx(node: Node) -> list[Facts]:
    symbols: dict[str, Size] = {}
    inferred = _inferred_types(node, symbols)
    region = node.body.region
    return [
        facts_of(inferred.get(f"output{index}"), output, symbols, region) for index, output in enumerate(node.outputs)
    ]


def _inferred_types(node: Node, symbols: dict[str, Size]) -> dict[str, onnx.TypeProto]:
    schema = None if node.domain or node.bodies else schema_of(node.op, node.body.opset)
    inputs = {f"input{index}": value for index, value in enumerate(node.inputs) if value.name}
    if schema is None or any(value.facts.dtype is None for value in inputs.values()):
        return {}
    types = {name: _type_of(value, symbols) for name, value in inputs.items()}
    small = {n: v.const for n, v in inputs.items() if v.is_constant and v.rank <= 1 and sum(v.shape) in range(SMALL)}
    data = {name: numpy_helper.from_array(array) for name, array in small.items() if array is not None}
    opsets = [helper.make_opsetid("", node.body.opset)]
    try:
        return onnx.shape_inference.infer_node_outputs(schema, node_proto(node), types, data, opset_imports=opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError):
        return {}


def _type_of(value: Value, symbols: dict[str, Size]) -> onnx.TypeProto:
    shape = value.facts.shape
    symbols.update({f"size{hash(size)}": size for size in shape or ()})
    dims = None if shape is None else [size if isinstance(size, int) else f"size{hash(size)}" for size in shape]
    return helper.make_tensor_type_proto(onnx_type(value.dtype), dims)


def facts_of(inferred: onnx.TypeProto | None, output: Value, symbols: dict[str, Size], region: Prover) -> Facts:
    """Where ONNX knows nothing, the file's word is taken for the type and the rank, but never for a size."""
    known = [proto.tensor_type for proto in (inferred, output.declared) if proto and proto.tensor_type.elem_type]
    if not known:
        return Facts()
    dtype = numpy_type(known[0].elem_type)
    if inferred and inferred.tensor_type.HasField("shape"):
        dims = inferred.tensor_type.shape.dim
        sizes = [dim.dim_value if dim.HasField("dim_value") else symbols.get(dim.dim_param) for dim in dims]
        return Facts(dtype, tuple(region.unknown() if size is None else size for size in sizes))
    return Facts(dtype, tuple(region.unknown() for _ in known[-1].shape.dim) if known[-1].HasField("shape") else None)
