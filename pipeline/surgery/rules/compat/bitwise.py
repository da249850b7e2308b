"""Bitwise operators, none of which TensorRT has."""

from __future__ import annotations

import math

import numpy as np

from ...capabilities import is_narrow
from ...rule import Builder, Decline, Node, Replacement, Value, rule
from .narrow_integers import wide_type

_FUNCTIONS = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}


@rule("BitwiseNot", *_FUNCTIONS)
def bitwise(node: Node, op: Builder) -> Replacement:
    """Writes and, or, xor and not of integers as arithmetic, exactly, for negative numbers too.

    A mask of consecutive bits is one or two Mods. Otherwise both operands are cut into as many bytes as their values
    can fill, and each pair of bytes is looked up in a table.

        BitwiseAnd(x, 63)   →   Mod(x, 64)
        BitwiseXor(a, b)    →   Σ 256ⁱ × Gather(table, 256 × aᵢ + bᵢ)
    """
    if is_narrow(node.outputs[0]):
        return None
    if node.op == "BitwiseNot":
        return op.Sub(-1, node.inputs[0])
    for x, mask in (node.inputs, reversed(node.inputs)):
        if (
            mask.fill is not None
            and op.same_shape(x.shape, node.outputs[0].shape)
            and (kept := _masked(op, x, int(mask.fill)))
        ):
            if node.op == "BitwiseAnd":
                return kept
            others = op.Sub(x, kept)
            return op.Add(others, mask.fill if node.op == "BitwiseOr" else op.Sub(mask.fill, kept))
    return _by_table(node, op)


def _masked(op: Builder, x: Value, mask: int) -> Value | None:
    """`x & mask`, if the mask's bits are consecutive."""
    lowest = mask & -mask
    above = mask + lowest
    if mask == 0 or above & (above - 1) or max(lowest, above) > np.iinfo(x.dtype).max:
        return None
    kept = op.Mod(x, above) if above else x
    return kept if lowest == 1 else op.Sub(kept, op.Mod(x, lowest))


def _by_table(node: Node, op: Builder) -> Value:
    dtype = node.outputs[0].dtype
    ends = [end for x in node.inputs for end in op.value_bounds(x)]
    signed, largest = min(ends) < 0, max(map(abs, ends))
    bits = 8 * dtype.itemsize if math.isinf(largest) else int(largest).bit_length() + signed
    places = np.array([256**i for i in range(min(max(-(-bits // 8), 1), dtype.itemsize))], dtype)
    first, second = (op.Mod(_floor_divide(op, op.Unsqueeze(x, [-1]), places), 256) for x in node.inputs)
    table = _FUNCTIONS[node.op].outer(np.arange(256), np.arange(256)).astype(np.int32).ravel()
    digits = op.cast(op.Gather(table, op.Add(op.Mul(first, 256), second), axis=0), dtype)
    if signed:
        sign_bit = np.array([0] * (len(places) - 1) + [128], dtype)
        digits = op.Sub(op.Mod(op.Add(digits, sign_bit), 256), sign_bit)
    # One Add for each byte: ONNX Runtime's ReduceSum is not exact above 2⁵³.
    terms = op.Mul(digits, places)
    total = op.Gather(terms, 0, axis=-1)
    for place in range(1, len(places)):
        total = op.Add(total, op.Gather(terms, place, axis=-1))
    return (
        total if signed or math.isinf(largest) else op.assume(total, bounds=(0, (1 << int(largest).bit_length()) - 1))
    )


def _floor_divide(op: Builder, x: Value, divisor: object) -> Value:
    return op.Div(x if op.value_bounds(x)[0] >= 0 else op.Sub(x, op.Mod(x, divisor)), divisor)


@rule("BitShift")
def bit_shift(node: Node, op: Builder) -> Replacement:
    """Writes a shift as a product or quotient with a power of two.

    BitShift<direction="RIGHT">(x, n)   →   Div(x, Gather([1, 2, 4, ...], n))
    """
    dtype = node.inputs[0].dtype
    if dtype.kind != "u":
        raise Decline("it shifts a signed type")
    x, count = (op.cast(value, wide_type(dtype)) for value in node.inputs)
    bits = 8 * dtype.itemsize
    powers = np.array([1 << shift for shift in range(bits)], np.uint64).astype(x.dtype)
    shift = op.Min(count, bits - 1)
    if node.attrs["direction"] == "LEFT":
        result = op.Mul(x, op.Gather(powers, shift, axis=0))
    elif dtype != np.uint64:
        result = op.Div(x, op.Gather(powers, shift, axis=0))
    else:
        # The first step moves a zero into the sign bit, after which the number is an ordinary int64.
        half = _floor_divide(op, x, 2)
        half = op.Where(op.Less(x, 0), op.Sub(half, np.iinfo(np.int64).min), half)
        result = op.Where(op.Equal(shift, 0), x, op.Div(half, op.Gather(powers, op.Max(op.Sub(shift, 1), 0), axis=0)))
    return op.cast(op.Where(op.Less(count, bits), result, 0), dtype)
