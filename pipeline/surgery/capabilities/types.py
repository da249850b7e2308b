"""Integer, boolean and quantised types."""

from __future__ import annotations

from ...graph.ir import Node, Value
from .limit import EVERY, OLDEST, Limit, of_kind, tensors_of

NARROW_TYPES = frozenset({"uint8", "int8", "int16", "uint16", "uint32", "uint64"})
"""The integer types that TensorRT does not compute in."""


def is_narrow(value: Value) -> bool:
    """Whether this is an integer tensor of a type that TensorRT does not compute in, and not a quantised one."""
    return value.dtype.name in NARROW_TYPES and not _is_quantized(value)


def _is_quantized(value: Value) -> bool:
    if value.dtype.name != "int8":
        return False
    if any(user.op in ("QuantizeLinear", "DequantizeLinear") for user in value.users):
        return True
    while move := value.made_by("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "MaxPool", "Concat"):
        value = move.inputs[0]
    return value.made_by("QuantizeLinear") is not None


def _computes_in_narrow_type(node: Node) -> bool:
    if node.op in ("QuantizeLinear", "DequantizeLinear", "Shape", "Size"):
        return False
    if node.op not in ("Cast", "Identity"):
        return any(is_narrow(value) for value in tensors_of(node))
    # The graph's own inputs and outputs may be 8 bits wide; a made value may not be read as such.
    source = node.inputs[0]
    too_wide = any(is_narrow(value) and value.dtype.itemsize > 1 for value in tensors_of(node))
    return too_wide or (is_narrow(source) and source.made_by("Cast") is not None)


def _casts_uint8_with_other_than_float(node: Node) -> bool:
    types = {node.inputs[0].dtype.name, node.outputs[0].dtype.name}
    return "uint8" in types and not types <= {"uint8", "float32", "float16"} and node.inputs[0].const is None


def _has_zero_point(node: Node) -> bool:
    zero = node.input(2)
    return zero is not None and (zero.const is None or bool(zero.const.astype("float32").any()))


def _quantizes_unsigned(node: Node) -> bool:
    quantized = node.outputs[0] if node.op == "QuantizeLinear" else node.inputs[0]
    return quantized.dtype.name in NARROW_TYPES - {"int8"} | {"int32"}


def lacks_channel_axis(node: Node) -> bool:
    return "axis" not in node.attrs and node.inputs[1].shape not in ((), (1,))


LIMITS = (
    Limit("MatMul Gemm Einsum PRelu ReduceL2 ReduceLogSum", EVERY, "has no {op} of integers", of_kind("iu")),
    Limit("ReduceMax ReduceMin DepthToSpace SpaceToDepth", EVERY, "has no {op} of booleans", of_kind("b")),
    Limit("Relu", OLDEST, "has no {op} of integers", of_kind("i")),
    Limit("Pow", OLDEST, "has no {op} of integers", lambda n: any(x.dtype.kind in "iu" for x in n.inputs)),
    Limit("Pow", OLDEST, "needs both inputs of {op} in one type", lambda n: n.inputs[0].dtype != n.inputs[1].dtype),
    Limit("Cast", OLDEST, "converts uint8 only to and from float", _casts_uint8_with_other_than_float),
    Limit("QuantizeLinear DequantizeLinear", EVERY, "quantises only with a zero point of 0", _has_zero_point),
    Limit("QuantizeLinear DequantizeLinear", EVERY, "quantises only to signed types", _quantizes_unsigned),
    Limit("QuantizeLinear DequantizeLinear", OLDEST, "takes axis 0 for the default of {op}", lacks_channel_axis),
    Limit(
        "BatchNormalization",
        OLDEST,
        "needs all inputs of {op} in one type",
        lambda n: len({x.dtype for x in n.inputs}) > 1,
    ),
    Limit("*", EVERY, "computes only with integers of 32 and 64 bits, signed", _computes_in_narrow_type),
)
