"""A complex tensor as two real ones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True, eq=False)
class Pair:
    """The parts are tensors of one shape and type, or plain numbers for a scalar."""

    re: Any
    im: Any

    def __add__(self, other: Any) -> Pair:
        if is_complex(other):
            return Pair(self.re + paired(other).re, self.im + paired(other).im)
        re = self.re + other
        im = self.im.to(re.dtype).expand_as(re) if torch.is_tensor(self.im) else torch.full_like(re, self.im)
        return Pair(re, im)

    def __neg__(self) -> Pair:
        return Pair(-self.re, -self.im)

    def __sub__(self, other: Any) -> Pair:
        result: Pair = self + -other
        return result

    def __rsub__(self, other: Any) -> Pair:
        result: Pair = -self + other
        return result

    def __mul__(self, other: Any) -> Pair:
        if not is_complex(other):
            return Pair(_times(self.re, other), _times(self.im, other))
        z = paired(other)
        return Pair(self.re * z.re - self.im * z.im, self.re * z.im + self.im * z.re)

    def __truediv__(self, other: Any) -> Pair:
        if isinstance(other, Pair):
            return self * other.reciprocal()
        return self * (1 / other) if isinstance(other, complex) else Pair(self.re / other, self.im / other)

    def conj(self) -> Pair:
        return Pair(self.re, -self.im)

    def times_i(self) -> Pair:
        return Pair(-self.im, self.re)

    def abs(self) -> Any:
        return torch.sqrt(self.re * self.re + self.im * self.im)

    def angle(self) -> Any:
        return torch.atan2(self.im, self.re)

    def reciprocal(self) -> Pair:
        scale = torch.maximum(self.re.abs(), self.im.abs())  # The squares alone leave float32's range early.
        unit = self / scale
        result: Pair = unit.conj() / ((unit.re * unit.re + unit.im * unit.im) * scale)
        return result

    def exp(self) -> Pair:
        return polar(self.re.exp(), self.im)

    def log(self) -> Pair:
        return Pair(self.abs().log(), self.angle())

    def sqrt(self) -> Pair:
        return polar(self.abs().sqrt(), self.angle() / 2)

    def sgn(self) -> Pair:
        length = self.abs()
        return self / torch.where(length == 0, 1.0, length)

    def sin(self) -> Pair:
        return Pair(self.re.sin() * self.im.cosh(), self.re.cos() * self.im.sinh())

    def cos(self) -> Pair:
        return Pair(self.re.cos() * self.im.cosh(), -self.re.sin() * self.im.sinh())

    def tanh(self) -> Pair:
        real, imaginary = self.re.tanh(), self.im.tan()
        return Pair(real, imaginary) / Pair(torch.ones_like(real), real * imaginary)


def is_complex(value: Any) -> bool:
    return isinstance(value, Pair | complex)


def paired(value: Any) -> Pair:
    """Any number or tensor as a pair."""
    if isinstance(value, Pair):
        return value
    if isinstance(value, complex):
        return Pair(value.real, value.imag)
    return Pair(value, torch.zeros_like(value) if torch.is_tensor(value) else 0.0)


def polar(length: Any, angle: Any) -> Pair:
    return Pair(length * angle.cos(), length * angle.sin())


def power(base: Any, exponent: Any) -> Pair:
    if isinstance(exponent, int | float) and exponent in (1, 2, 3, 4):
        product: Pair = math.prod([base] * (int(exponent) - 1), start=base)
        return product
    if torch.is_tensor(base) or isinstance(base, Pair):
        z = paired(base)
        if not is_complex(exponent):
            return polar(z.abs() ** exponent, z.angle() * exponent)
        result: Pair = (z.log() * exponent).exp()
        return result
    return (paired(exponent) * complex(math.log(abs(base)), math.atan2(base.imag, base.real))).exp()


def _times(part: Any, factor: Any) -> Any:
    if isinstance(part, float) and part == 0:  # As in 1j * phase.
        return torch.zeros_like(factor, dtype=torch.result_type(factor, part))
    return part * factor


torch.export.register_dataclass(Pair)  # so that tracing sees the two tensors
