"""The remainder of floats, which ONNX defines as exact."""

from __future__ import annotations

import math

import numpy as np

from ...rule import Builder, Node, Replacement, Value, rule
from ..blocks import is_float

_HALF_THE_BITS = 4096.0
_ROUNDS = 2
"""Each takes 24 bits off the quotient."""


@rule("Mod")
def float_remainder(node: Node, op: Builder) -> Replacement:
    """Computes the remainder of floats exactly, for quotients up to 2⁴⁸.

    TensorRT rounds the quotient and the product, and so gives 0 for `fmod(1.0, 0.1)` in place of 0.099999987. Here both
    factors are split into halves of 12 bits, whose products are exact. It is all pointwise, and fuses into one kernel.

        Mod<fmod=1>(a, b)   →   a - q₁b₁ - q₁b₂ - q₂b₁ - q₂b₂,  where q₁ + q₂ = Round(a / b) and b₁ + b₂ = b
    """
    dtype = node.outputs[0].dtype
    if not is_float(dtype) or dtype == np.float64:
        return None
    a, b = (op.cast(x, np.float32) for x in node.inputs)
    size, divisor, fill = op.Abs(a), op.Abs(b), node.inputs[1].fill
    if fill is not None and abs(math.frexp(fill)[0]) == 0.5:
        rest = op.Sub(size, op.Mul(op.Floor(op.Div(size, divisor)), divisor))
    else:
        rest, pieces = size, _halves(op, divisor)
        for _ in range(_ROUNDS):
            for quotient in _halves(op, op.Round(op.Div(rest, divisor))):
                for piece in pieces:
                    rest = op.Sub(rest, op.Mul(quotient, piece))
        rest = op.Where(op.Less(rest, 0.0), op.Add(rest, divisor), rest)
    signed = op.Where(op.Less(a, 0.0), op.Neg(rest), rest)
    return op.cast(op.Where(op.Less(size, divisor), a, signed), dtype)


def _halves(op: Builder, x: Value) -> tuple[Value, Value]:
    """The only product is by a power of two, so a fused multiply-add gives the same."""
    shifted = op.Mul(x, _HALF_THE_BITS)
    high = op.Sub(op.Add(shifted, x), shifted)
    return high, op.Sub(x, high)
