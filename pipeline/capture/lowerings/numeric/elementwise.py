"""Pointwise operators that the exporter lacks, or gets wrong at an edge."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...lowering import Lowering

aten = torch.ops.aten


def in_float32(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Compute in float32 whatever the operands are, and give the floating type that PyTorch would."""

    def promoted(*operands: Any) -> Tensor:
        dtype = torch.result_type(operands[0], operands[-1])
        floats = [x.float() if torch.is_tensor(x) else torch.full((), x, dtype=torch.float32) for x in operands]
        return function(*floats).to(dtype if dtype.is_floating_point else torch.float32)

    return promoted


def _is_negative(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0)  # The reciprocal tells -0.0 from 0.0.


def atan2(y: Tensor, x: Tensor) -> Tensor:
    """A zero counts as +0.0, since TensorRT does not keep its sign through arithmetic."""
    steep = y.abs() > x.abs()
    ratio = torch.minimum(x.abs(), y.abs()) / torch.maximum(x.abs(), y.abs())
    angle = torch.where(x.abs() == y.abs(), (x != 0).to(x.dtype), ratio).atan()
    angle = torch.where(steep, math.pi / 2 - angle, angle)
    angle = torch.where(x < 0, math.pi - angle, angle)
    return torch.where(y < 0, -angle, angle)


def hypot(a: Tensor, b: Tensor) -> Tensor:
    larger, smaller = torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    ratio = torch.where(larger == smaller, 1.0, smaller / larger)
    return larger * (1 + ratio * ratio).sqrt()


def _ignoring_nan(pick: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    def extreme(a: Tensor, b: Tensor) -> Tensor:
        dtype = torch.result_type(a, b)
        a, b = a.to(dtype), b.to(dtype)
        return torch.where(a.isnan(), b, torch.where(b.isnan(), a, pick(a, b))) if a.is_floating_point() else pick(a, b)

    return extreme


def logit(x: Tensor, eps: float | None = None) -> Any:
    """Above one half the bounds cross. PyTorch then tests the lower one first, and the exporter does not."""
    if eps is None or eps <= 0.5:
        return NotImplemented
    return torch.where(x < eps, 1.0, -1.0).to(torch.result_type(x, eps)) * math.log(eps / (1 - eps))


def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    size = x.abs().float()
    ordinary = (size > 0) & (size < math.inf)
    # The logarithm can be off by one next to a power of two.
    guess = torch.where(ordinary, size, 1.0).log2().floor().clamp(-126, 126)
    scaled = x.float() * torch.exp2(-guess)
    extra = (scaled.abs() >= 1).float() + (scaled.abs() >= 2).float()
    exponent = torch.where(ordinary, guess + extra, 0.0)
    return (scaled * torch.exp2(-extra)).to(x.dtype), exponent.int()


ELEMENTWISE = Lowering(
    "pointwise-gaps",
    """atan2, hypot, copysign, signbit, fmax, fmin, frexp, and logit with a large eps.

    The exporter has no translation for most of these, and its atan2 gives -π for a negative x when y is zero. They
    become comparisons and arithmetic.
    """,
    decompositions={
        aten.atan2.default: in_float32(atan2),
        aten.hypot.default: in_float32(hypot),
        aten.copysign.Tensor: in_float32(lambda a, b: torch.where(_is_negative(b), -a.abs(), a.abs())),
        aten.copysign.Scalar: in_float32(lambda a, b: torch.where(_is_negative(b), -a.abs(), a.abs())),
        aten.fmax.default: _ignoring_nan(torch.maximum),
        aten.fmin.default: _ignoring_nan(torch.minimum),
        aten.signbit.default: lambda x: _is_negative(x) if x.is_floating_point() else NotImplemented,
        aten.frexp.Tensor: frexp,
        aten.logit.default: logit,
    },
)
