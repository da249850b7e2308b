"""Special functions, to about float32's precision, from the arithmetic that TensorRT has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...lowering import Lowering
from .elementwise import in_float32

aten, prims = torch.ops.aten, torch.ops.prims
_SHIFT = 6
"""From here on the asymptotic series are exact in float32. Recurrences bring smaller arguments up to it."""


def _horner(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _fit(x: Tensor, y: Tensor, middle: float, degree: int) -> Callable[[Tensor], Tensor]:
    """A polynomial for a bounded function of x ≥ 0, over a variable that takes [0, ∞] to [-1, 1]."""
    fitted = np.polynomial.polynomial.polyfit(((x - middle) / (x + middle)).numpy(), y.numpy(), degree).tolist()
    return lambda x: _horner(1 - 2 * middle / (x + middle), fitted)


# The polynomials are fitted to PyTorch's own float64 functions.
_GRID = torch.linspace(0.01, 1.565, 200, dtype=torch.float64).tan().square() * 3
_ERFCX = _fit(_GRID, torch.special.erfcx(_GRID) * (1 + _GRID), 3, 9)
_I0E = _fit(_GRID, torch.special.i0e(_GRID) * (1 + _GRID).sqrt(), 4, 15)
_I1E = _fit(_GRID, torch.special.i1e(_GRID) * (1 + _GRID) ** 1.5 / _GRID, 4, 15)
_ROOTS = _GRID[_GRID < 11]
_DEPTHS = -(_ROOTS.erfc() * (1 + _ROOTS.erf())).log()
_ERFINV = _fit(_DEPTHS, _ROOTS / _ROOTS.erf() / (1 + _DEPTHS).sqrt(), 5, 13)


def _positive_erfcx(x: Tensor) -> Tensor:
    return _ERFCX(x) / (1 + x)


def erfcx(x: Tensor) -> Tensor:
    positive = _positive_erfcx(x.abs())
    return torch.where(x < 0, 2 * (x * x).exp() - positive, positive)


def erfc(x: Tensor) -> Tensor:
    tail = _positive_erfcx(x.abs()) * (-x * x).exp()
    return torch.where(x < 0, 2 - tail, tail)


def log_ndtr(x: Tensor) -> Tensor:
    log_tail = (_positive_erfcx(x.abs() * math.sqrt(0.5)) / 2).log() - x * x / 2
    tail = log_tail.exp()
    return torch.where(x < 0, log_tail, torch.where(tail < 1e-3, -tail * (1 + tail / 2), (1 - tail).log()))


def _erfinv(x: Tensor, complement: Tensor) -> Tensor:
    """`complement` is 1 - x², which the caller can form without cancelling."""
    depth = -complement.log()
    return x * (1 + depth).sqrt() * _ERFINV(depth)


def i0e(x: Tensor) -> Tensor:
    return _I0E(x.abs()) * (1 + x.abs()).rsqrt()


def i1e(x: Tensor) -> Tensor:
    return _I1E(x.abs()) * (x / (1 + x.abs())) * (1 + x.abs()).rsqrt()


def _shifted(x: Tensor) -> Tensor:
    """x, x + 1, … along a new last axis."""
    return x.unsqueeze(-1) + torch.arange(_SHIFT, dtype=x.dtype)


def lgamma(x: Tensor) -> Tensor:
    positive = torch.where(x < 0, 1 - x, x)
    z = positive + _SHIFT
    stirling = (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + _horner(1 / (z * z), [1 / 12, -1 / 360]) / z
    value = torch.where((positive == 1) | (positive == 2), 0, stirling - _shifted(positive).log().sum(-1))
    mirrored = math.log(math.pi) - (math.pi * (x - x.round())).sin().abs().log() - value
    return torch.where(x.abs() == math.inf, math.inf, torch.where(x < 0, mirrored, value))


def digamma(x: Tensor) -> Tensor:
    positive, fraction = torch.where(x < 0, 1 - x, x), x - x.round()
    z = positive + _SHIFT
    value = z.log() - 0.5 / z - _horner(1 / (z * z), [0, 1 / 12, -1 / 120]) - _shifted(positive).reciprocal().sum(-1)
    mirrored = torch.where(fraction == 0, math.nan, value - math.pi / (math.pi * fraction).tan())
    return torch.where(x < 0, mirrored, value)


def _positive_zeta(s: Tensor, q: Tensor) -> Tensor:
    """Euler and Maclaurin's formula."""
    z = q + _SHIFT
    series = s / z * (1 / 12 - (s + 1) * (s + 2) / (z * z) * (1 / 720 - (s + 3) * (s + 4) / (z * z) / 30240))
    return _shifted(q).pow(-s.unsqueeze(-1)).sum(-1) + z.pow(-s) * (z / (s - 1) + 0.5 + series)


def zeta(s: Tensor, q: Tensor) -> Tensor:
    s, q = torch.broadcast_tensors(s, q)
    fraction, rest = q - q.floor(), q.ceil() - q  # 1 - fraction would round to zero just below a whole number
    # Below zero s must be whole. The terms are then those from the fraction up, and finitely many mirrored ones.
    above, mirror, beyond = _positive_zeta(s, torch.stack([torch.where(q > 0, q, fraction), rest, 1 - q]))
    below = torch.where(s == s.floor(), above + (1 - 2 * (s % 2)) * (mirror - beyond), math.nan)
    value = torch.where(q > 0, above, torch.where(fraction == 0, math.inf, below))
    return torch.where(s < 1, math.nan, torch.where(s == 1, math.inf, value))


def polygamma(n: int, x: Tensor) -> Any:
    def derivative(x: Tensor) -> Tensor:
        return zeta(torch.full_like(x, n + 1), x) * ((-1.0) ** (n + 1) * math.factorial(n))

    return in_float32(derivative if n else digamma)(x)


def _unscaled(scaled: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return scaled(x) * x.abs().exp()


_FUNCTIONS: dict[Any, Callable[..., Tensor]] = {
    aten.erfc.default: erfc,
    aten.special_erfc.default: erfc,
    aten.special_erfcx.default: erfcx,
    aten.special_log_ndtr.default: log_ndtr,
    aten.erfinv.default: lambda x: _erfinv(x, (1 - x) * (1 + x)),
    aten.special_ndtri.default: lambda p: _erfinv(2 * p - 1, 4 * p * (1 - p)) * math.sqrt(2),
    aten.lgamma.default: lgamma,
    aten.digamma.default: digamma,
    prims.lgamma.default: lgamma,
    prims.zeta.default: zeta,
    aten.i0.default: partial(_unscaled, i0e),
    aten.special_modified_bessel_i0.default: partial(_unscaled, i0e),
    aten.special_i1.default: partial(_unscaled, i1e),
    aten.special_modified_bessel_i1.default: partial(_unscaled, i1e),
    aten.special_i0e.default: i0e,
    aten.special_i1e.default: i1e,
    aten.special_spherical_bessel_j0.default: lambda x: torch.where(x == 0, 1.0, x.sin() / x),
}

SPECIAL = Lowering(
    "special-functions",
    """lgamma, digamma, polygamma, zeta, erfinv, ndtri, erfc, erfcx, log_ndtr and the Bessel functions I0 and I1.

    ONNX has only Erf, and the exporter's 1 - erf(x) loses the tails. These are asymptotic series after a fixed shift,
    or fitted polynomials: pointwise arithmetic that TensorRT fuses, good to about 1e-5.
    """,
    decompositions={
        **{overload: in_float32(function) for overload, function in _FUNCTIONS.items()},
        aten.polygamma.default: polygamma,
    },
)
