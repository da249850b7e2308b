"""Operators that ONNX itself defines in terms of others."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from ....graph.protos import node_proto, onnx_type, schema_of
from ...rule import Builder, Decline, Node, Replacement, Value, rule

_EXPANDED = ("CenterCropPad", "DynamicQuantizeLinear", "GroupNormalization")
_OPSET_OF_10_3 = 20


@rule("*", only_if_rejected=True)
def expand_definition(node: Node, op: Builder) -> Replacement:
    """Replaces an operator that the target lacks by its definition in the ONNX standard.

    TensorRT 10.3 predates all that came after opset 20, such as Attention, RMSNormalization, RotaryEmbedding and Swish.
    No TensorRT has CenterCropPad, DynamicQuantizeLinear, or the statistics of LayerNormalization.

        Swish(x)   →   Mul(x, Sigmoid(alpha × x))
    """
    if node.domain or not onnx.defs.has(node.op):
        return None
    if node.op == "LayerNormalization" and len(node.outputs) > 1:
        mean, scale = statistics_of(node, op)
        return [op.LayerNormalization(*node.inputs, **node.attrs), mean, scale]
    if node.op not in _EXPANDED and schema_of(node.op, _OPSET_OF_10_3):
        return None
    return as_defined(node, op)


def as_defined(node: Node, op: Builder) -> Replacement:
    function, given = _definition(node, op.opset)
    values = {name: node.input(index) for index, name in enumerate(function.input)}
    for step in function.node:
        attributes = dict(_attributes(step, given))
        if step.op_type == "Constant":
            results = [op.constant(*attributes.values())]
        else:
            inputs = [values.get(name) for name in step.input]
            results = op.multi(step.op_type, len(step.output), *inputs, **attributes)
        values.update(zip(step.output, results, strict=True))
    return [
        values.get(name) if output.users else None for name, output in zip(function.output, node.outputs, strict=False)
    ]


def statistics_of(node: Node, op: Builder) -> tuple[Value, Value]:
    """The mean and the inverse deviation of a LayerNormalization, in fp32.

    ONNX's definition subtracts the squared mean from the mean square, which cancels for values far from zero.
    """
    x = op.cast(node.inputs[0], np.float32)
    axes = list(range(node.attrs.get("axis", -1) % x.rank, x.rank))
    mean = op.ReduceMean(x, axes)
    centred = op.Sub(x, mean)
    variance = op.ReduceMean(op.Mul(centred, centred), axes)
    return mean, op.Reciprocal(op.Sqrt(op.Add(variance, node.attrs.get("epsilon", 1e-5))))


def _definition(node: Node, opset: int) -> tuple[onnx.FunctionProto, dict[str, AttributeProto]]:
    schema: Any = schema_of(node.op, opset)
    if schema is None:
        raise Decline(f"opset {opset} does not define it")
    if not (schema.has_function or schema.has_context_dependent_function):
        raise Decline("ONNX does not define it by other operators")
    proto = node_proto(node)
    proto.output[:] = [name if value.name else "" for name, value in zip(proto.output, node.outputs, strict=True)]
    given = {name: formal.default_value for name, formal in schema.attributes.items() if formal.default_value.type}
    given |= {attribute.name: attribute for attribute in proto.attribute}
    if not schema.has_context_dependent_function:
        return schema.function_body, given
    version = max(version for version in schema.context_dependent_function_opset_versions if version <= opset)
    types = [_type_of(value).SerializeToString() for value in node.inputs]
    text = schema.get_context_dependent_function_with_opset_version(version, proto.SerializeToString(), types)
    if not text:
        raise Decline("ONNX does not define it for these inputs")
    return onnx.FunctionProto.FromString(text), given


def _type_of(value: Value) -> onnx.TypeProto:
    if not value.name:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(
        onnx_type(value.dtype), [n if isinstance(n, int) else None for n in value.shape]
    )


def _attributes(step: onnx.NodeProto, given: dict[str, AttributeProto]) -> Iterable[tuple[str, Any]]:
    for attribute in step.attribute:
        source = given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if source is None:
            continue
        if source.type == AttributeProto.GRAPH:
            raise Decline("its definition has control flow")
        value = helper.get_attribute_value(source)
        if isinstance(value, onnx.TensorProto):
            value = numpy_helper.to_array(value)
        yield attribute.name, value.decode() if isinstance(value, bytes) else value
