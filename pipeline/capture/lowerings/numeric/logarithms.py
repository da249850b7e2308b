"""The functions that exist because their plain formula overflows or cancels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch

from ....graph.spatial.emitter import Emitter, Term
from ...lowering import Lowering
from ..both_exporters import constant, for_both, pointwise

_NEAR = 0.25
"""Up to here the series below are exact in float32, and from here on the plain formulas lose at most two bits."""


def _series(g: Emitter, dtype: torch.dtype, x: Term, coefficients: Sequence[float]) -> Term:
    """The constant term comes first."""
    total = constant(g, coefficients[-1], dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + constant(g, coefficient, dtype)
    return total


def _near_zero(g: Emitter, dtype: torch.dtype, x: Term, near: Callable[[Term], Term], far: Term) -> Term:
    is_near = g.Abs(x) < constant(g, _NEAR, dtype)
    return g.Where(is_near, near(g.Where(is_near, x, constant(g, 0, dtype))), far)


def log1p(g: Emitter, dtype: torch.dtype, x: Term) -> Term:
    def twice_atanh(x: Term) -> Term:
        ratio = x / (x + constant(g, 2, dtype))
        return ratio * _series(g, dtype, ratio * ratio, [2 / odd for odd in (1, 3, 5, 7)])

    return _near_zero(g, dtype, x, twice_atanh, g.Log(x + constant(g, 1, dtype)))


def expm1(g: Emitter, dtype: torch.dtype, x: Term) -> Term:
    taylor = [1 / math.factorial(power) for power in range(1, 7)]
    return _near_zero(g, dtype, x, lambda x: x * _series(g, dtype, x, taylor), g.Exp(x) - constant(g, 1, dtype))


def log_sigmoid(g: Emitter, dtype: torch.dtype, x: Term) -> Term:
    return g.Min(x, constant(g, 0, dtype)) - g.Softplus(g.Neg(g.Abs(x)))


def logaddexp(g: Emitter, dtype: torch.dtype, a: Term, b: Term, log_of_base: float = 1.0) -> Term:
    # Two equal infinities have no difference.
    gap, unit = g.Where(g.Equal(a, b), constant(g, 0, dtype), g.Abs(a - b)), constant(g, log_of_base, dtype)
    return g.Max(a, b) + g.Softplus(g.Neg(gap) * unit) / unit


def log_to_base(g: Emitter, dtype: torch.dtype, x: Term, base: float) -> Term:
    """Exact at the powers of the base, where a `floor` or `ceil` would show the least error."""
    quotient = g.Log(x) / constant(g, math.log(base), dtype)
    whole = g.Round(quotient)
    return g.Where(g.Equal(g.Pow(constant(g, base, dtype), whole), x), whole, quotient)


_FORMULAS: dict[str, Callable[..., Term]] = {
    **dict.fromkeys(("log1p", "special_log1p"), log1p),
    **dict.fromkeys(("expm1", "special_expm1"), expm1),
    "log2": partial(log_to_base, base=2),
    "log10": partial(log_to_base, base=10),
    "log_sigmoid": log_sigmoid,
    "logaddexp": logaddexp,
    "logaddexp2": partial(logaddexp, log_of_base=math.log(2)),
}

LOGARITHMS = Lowering(
    "stable-logarithms",
    """log1p, expm1, logsigmoid, logaddexp, logaddexp2, log2 and log10, and so the losses that are built on them.

    The exporters write the plain formulas, which give 0 for a tiny argument and infinity for a large one. These are
    series near zero, and Softplus of a number that is never positive. log2 and log10 are exact at whole powers.
    """,
    **for_both({name: pointwise(formula, to_float=True) for name, formula in _FORMULAS.items()}),
)
