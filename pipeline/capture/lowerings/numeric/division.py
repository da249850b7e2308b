"""Whole quotients and remainders."""

from __future__ import annotations

from typing import Any

import torch

from ....graph.spatial.emitter import Emitter, Term
from ...lowering import Lowering
from ..both_exporters import constant, for_both, pointwise


def fmod(g: Emitter, dtype: torch.dtype, a: Term, b: Term) -> Term:
    # ONNX Runtime takes the fmod of integers in float64.
    return g.Mod(a, b, fmod=1) if dtype.is_floating_point else a - a / b * b


def _has_other_sign(g: Emitter, dtype: torch.dtype, rest: Term, b: Term) -> Term:
    zero = constant(g, 0, dtype)
    return g.Where(b < zero, g.Neg(rest), rest) < zero


def remainder(g: Emitter, dtype: torch.dtype, a: Term, b: Term) -> Term:
    if not dtype.is_floating_point:
        return a % b
    rest = fmod(g, dtype, a, b)
    return g.Where(_has_other_sign(g, dtype, rest, b), rest + b, rest)


def floor_divide(g: Emitter, dtype: torch.dtype, a: Term, b: Term) -> Term:
    if not dtype.is_floating_point:
        return (a - a % b) / b
    rest = fmod(g, dtype, a, b)
    whole = g.Round((a - rest) / b)
    whole = g.Where(_has_other_sign(g, dtype, rest, b), whole - constant(g, 1, dtype), whole)
    return g.Where(g.Equal(b, constant(g, 0, dtype)), a / b, whole)


def trunc_divide(g: Emitter, dtype: torch.dtype, a: Term, b: Term) -> Term:
    quotient = a / b
    if not dtype.is_floating_point:
        return quotient
    return g.Where(quotient < constant(g, 0, dtype), g.Ceil(quotient), g.Floor(quotient))


def divide(g: Emitter, a: Any, b: Any, rounding_mode: str | None = None) -> Term:
    if rounding_mode is None:
        return pointwise(lambda g, dtype, a, b: a / b, to_float=True)(g, a, b)
    return pointwise(floor_divide if rounding_mode == "floor" else trunc_divide)(g, a, b)


DIVISION = Lowering(
    "exact-division",
    """`//`, `%`, fmod and `div` with a rounding mode, as PyTorch computes them.

    The exporters divide integers in float32, which is wrong from 2²⁴ on, and take `x // y` for `floor(x / y)`, which
    makes `1.0 // 0.1` ten and not nine. Integers stay integers, and floats start from the exact remainder.
    """,
    **for_both(
        {
            "div Tensor_mode Scalar_mode": divide,
            "floor_divide default Scalar": pointwise(floor_divide),
            "remainder Tensor Scalar Scalar_Tensor": pointwise(remainder),
            "fmod Tensor Scalar": pointwise(fmod),
        }
    ),
)
