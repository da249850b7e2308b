"""Operators that TensorRT has, but not for these types."""

from __future__ import annotations

import numpy as np

from ....graph.floats import FP32, is_half
from ...capabilities import halves, is_narrow
from ...rule import Builder, Node, Replacement, Value, rule
from .retyping import run_retyped

_OF_BOOLEANS = ("ReduceMax", "ReduceMin", "DepthToSpace", "SpaceToDepth")
_OF_FLOATS = ("ReduceL2", "ReduceLogSum")


@rule("Pow", only_if_rejected=True)
def integer_pow(node: Node, op: Builder) -> Replacement:
    """Writes a Pow with an integer operand, which TensorRT 10.3 lacks.

    A power of integers is exact, by repeated squaring. Where one operand is a float, the other is cast.

        Pow(x: int64, 5)   →   x × (x²)²
    """
    base, exponent = node.inputs
    if is_narrow(base) or is_narrow(exponent):
        return None
    if base.dtype.kind not in "iu":
        return op.Pow(base, op.cast(exponent, base.dtype))
    whole = exponent.const is not None and bool((exponent.const % 1 == 0).all())
    if exponent.dtype.kind not in "iu" and not whole:
        return op.cast(op.Pow(op.cast(base, exponent.dtype), exponent), base.dtype)
    if exponent.fill is not None and exponent.fill >= 1:
        return op.Expand(_constant_power(op, base, int(exponent.fill)), list(node.outputs[0].shape))
    return _computed_power(op, base, op.cast(exponent, base.dtype))


def _constant_power(op: Builder, base: Value, exponent: int) -> Value:
    if exponent == 1:
        return base
    rest = _constant_power(op, op.Mul(base, base), exponent // 2)
    return op.Mul(rest, base) if exponent % 2 else rest


def _computed_power(op: Builder, base: Value, exponent: Value) -> Value:
    low, high = op.value_bounds(exponent)
    # Only 0 and ±1 survive an exponent of 64, and for them its parity is all that matters.
    steps = op.Abs(exponent)
    steps = op.Min(steps, op.Add(op.Mod(steps, 2), 64))
    result, square = op.constant(1, base.dtype), base
    for bit in range(int(min(max(-low, high, 1), 65)).bit_length()):
        result = op.Mul(result, op.Where(op.Equal(op.Mod(op.Div(steps, 1 << bit), 2), 1), square, 1))
        square = op.Mul(square, square)
    return result if low >= 0 else op.Where(op.And(op.Less(exponent, 0), op.Greater(op.Abs(base), 1)), 0, result)


@rule("MatMul", only_if_rejected=True)
def integer_matmul(node: Node, op: Builder) -> Replacement:
    """Writes a MatMul of integers, which TensorRT lacks, as a product that is summed.

    MatMul(a, b)   →   ReduceSum(a[..., None] × b[..., None, :, :], axis=-2)
    """
    first, second = node.inputs
    if first.dtype.kind not in "iu":
        return None
    if second.rank == 1:
        return op.ReduceSum(op.Mul(first, second), [-1], keepdims=0)
    rows = second if first.rank == 1 else op.Unsqueeze(second, [-3])
    return op.ReduceSum(op.Mul(op.Unsqueeze(first, [-1]), rows), [-2], keepdims=0)


@rule("Relu", "BatchNormalization", *_OF_BOOLEANS, *_OF_FLOATS, only_if_rejected=True)
def operand_types(node: Node, op: Builder) -> Replacement:
    """Moves a few operators to types that TensorRT takes.

    Booleans are reduced and shuffled in int32, and Relu of integers becomes Max. A norm of integers runs in float32,
    and so does a BatchNormalization whose statistics differ in type from its input, which 10.3 rejects.

        ReduceMax(x: bool)   →   Cast<bool>(ReduceMax(Cast<int32>(x)))
    """
    x = node.inputs[0]
    if node.op == "Relu":
        return op.Max(x, 0) if x.dtype.kind == "i" else None
    if node.op == "BatchNormalization":
        mixed = len({value.dtype for value in node.inputs}) > 1
        return run_retyped(node, op, lambda value: np.dtype(np.float32)) if mixed else None
    if node.op in _OF_FLOATS:
        is_whole = x.dtype.kind in "iu"
        return run_retyped(node, op, lambda value: FP32 if value is x else None) if is_whole else None
    return run_retyped(node, op, lambda value: np.dtype(np.int32) if value is x else None) if x.dtype == bool else None


@rule(*sorted({name for limit in halves.LIMITS for name in limit.operators.split()}), only_if_rejected=True)
def widen_half(node: Node, op: Builder) -> Replacement:
    """Runs in float32 the operators that TensorRT rejects or miscomputes in 16 bits.

    This is for a model that is in half precision already: pth2trt's own 16-bit graphs leave these in float32.

        Mean(a: float16, b: float16)   →   Cast<float16>(Mean(Cast<float>(a), Cast<float>(b)))
    """
    if not any(node.op in limit.operators.split() and limit.applies(node) for limit in halves.LIMITS):
        return None
    return run_retyped(node, op, lambda value: FP32 if is_half(value) else None)
