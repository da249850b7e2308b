"""Integer types that TensorRT does not compute in."""

from __future__ import annotations

import numpy as np

from ....graph.ir import RETURN, DType
from ...capabilities import is_narrow
from ...rule import Builder, Decline, Node, Replacement, Value, rule
from .retyping import run_retyped

_SIGN_MATTERS = ("Div", "Mod", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Min", "Max", "Clip")


def wide_type(dtype: DType) -> DType:
    return np.dtype(np.int32 if dtype.itemsize < 4 else np.int64)


def wrapped(op: Builder, x: Value, dtype: DType) -> Value:
    """What a cast to this narrow type would hold, in the wide one. A uint64 is held as the int64 of the same bits."""
    limits, wide = np.iinfo(dtype), wide_type(dtype)
    if x.dtype.kind not in "iu" or x.dtype.itemsize < wide.itemsize or is_narrow(x):
        x = op.cast(x, wide)
    low, high = op.value_bounds(x)
    if dtype != np.uint64 and not limits.min <= low <= high <= limits.max:
        period = 1 << limits.bits
        x = op.Sub(op.Mod(op.Sub(x, limits.min), period), -limits.min) if limits.min else op.Mod(x, period)
    return op.cast(x, wide)


@rule("*", only_if_rejected=True)
def narrow_integers(node: Node, op: Builder) -> Replacement:
    """Computes uint8, int8, int16 and the unsigned types in int32 or int64, wrapping round as PyTorch does.

    TensorRT takes uint8 only as an input or output of the engine, int8 only for quantisation, and the others not at
    all. Each operator moves to the wider type, and a Mod restores the wrap-around wherever the value could leave the
    narrow range. The casts end up at the graph's edges, which keep their types.

        Transpose(Add(a: uint8, b: uint8))   →   Cast<uint8>(Transpose(Mod(Add(Cast<int32>(a), Cast<int32>(b)), 256)))
    """
    values = [value for value in (*node.inputs, *node.outputs) if value.name]
    if node.op in ("Cast", "Identity", "BitShift", "QuantizeLinear", "DequantizeLinear") or not any(
        map(is_narrow, values)
    ):
        return None
    if node.op in _SIGN_MATTERS and any(value.dtype == np.uint64 for value in values):
        raise Decline("uint64 has no wider type to compute in", "use int64")
    return run_retyped(node, op, lambda value: wide_type(value.dtype) if is_narrow(value) else None)


@rule("Cast")
def narrow_casts(node: Node, op: Builder) -> Replacement:
    """Removes a narrow integer type from between two casts, and keeps the casts at the edges exact.

    A cast to uint8 and back becomes a Mod. At the engine's inputs and outputs, TensorRT 10.3 converts uint8 only to and
    from float, and an integer is wrapped first, since TensorRT does not say what an overflowing cast gives.

        Cast<float>(Cast<uint8>(x))   →   Cast<float>(Mod(Cast<int32>(x), 256))
    """
    x, result = node.inputs[0], node.outputs[0]
    if is_narrow(x) and (first := x.made_by("Cast")):
        if x.dtype == np.uint64 and result.dtype.kind == "f" and op.value_bounds(first.inputs[0])[0] < 0:
            raise Decline("uint64 has no wider type to compute in", "use int64")
        return op.cast(wrapped(op, first.inputs[0], x.dtype), result.dtype)
    if is_narrow(x) and x.dtype.itemsize > 1 and x.producer is None and not x.is_constant:
        raise Decline(f"an engine cannot take {x.dtype}", "declare this input as int32 or float32")
    if x.dtype == np.uint8 and x.producer is None and result.dtype.kind != "f" and op.target != "tensorrt-rtx":
        return op.cast(op.assume(op.cast(op.cast(x, np.float32), np.int32), bounds=(0, 255)), result.dtype)
    if not is_narrow(result) or x.dtype.kind not in "iub" or any(user.op != RETURN for user in result.users):
        return None
    if result.dtype.itemsize > 1:
        raise Decline(f"an engine cannot return {result.dtype}", "return int32 or float32")
    limits, (low, high) = np.iinfo(result.dtype), op.value_bounds(x)
    by_float = result.dtype == np.uint8 and op.target != "tensorrt-rtx"
    if not by_float and limits.min <= low <= high <= limits.max:
        return None
    exact = wrapped(op, x, result.dtype)
    return op.cast(op.cast(exact, np.float32) if by_float else exact, result.dtype)


@rule("If", "Loop", "Scan")
def hoist_narrow_casts(node: Node, op: Builder) -> Replacement:
    """Converts an 8-bit input before the branch or loop that reads it, since it may not cross into one.

    If(c) { Cast<float>(image) }   →   x = Cast<float>(image); If(c) { x }
    """
    casts = [inner for body in node.bodies for inner in body.walk() if inner.op == "Cast"]
    inputs = op.context.graph.inputs
    return {
        cast.outputs[0]: op.cast(cast.inputs[0], cast.outputs[0].dtype)
        for cast in casts
        if cast.inputs[0] in inputs and is_narrow(cast.inputs[0])
    }
