"""The orthogonal polynomials of torch.special, by their three-term recurrences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from ...lowering import Lowering
from ..custom_operators import custom_operator, translations
from ..onnx_script import Value, op, repeat
from .elementwise import in_float32

_FAMILIES: dict[str, tuple[Callable[[Value], Value], Callable[[Value, Value, Value, Value], Value]]] = {
    # Name: degree 1 from x; degree k + 1 from x, k, degree k and degree k - 1.
    "chebyshev_polynomial_t": (lambda x: x, lambda x, k, p, q: x * p * 2.0 - q),
    "chebyshev_polynomial_u": (lambda x: x * 2.0, lambda x, k, p, q: x * p * 2.0 - q),
    "chebyshev_polynomial_v": (lambda x: x * 2.0 - 1.0, lambda x, k, p, q: x * p * 2.0 - q),
    "chebyshev_polynomial_w": (lambda x: x * 2.0 + 1.0, lambda x, k, p, q: x * p * 2.0 - q),
    "hermite_polynomial_h": (lambda x: x * 2.0, lambda x, k, p, q: (x * p - k * q) * 2.0),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, p, q: x * p - k * q),
    "laguerre_polynomial_l": (lambda x: 1.0 - x, lambda x, k, p, q: ((k * 2.0 + 1.0 - x) * p - k * q) / (k + 1.0)),
    "legendre_polynomial_p": (lambda x: x, lambda x, k, p, q: ((k * 2.0 + 1.0) * x * p - k * q) / (k + 1.0)),
}


@custom_operator(
    "(str family, Tensor x, Tensor n, int? highest) -> Tensor", lambda family, x, n, highest: x.new_empty(x.shape)
)
def polynomial(family: str, x: Value, n: Value, highest: int | None) -> Value:
    """For vectors x and n, with n whole and positive."""
    first, following = _FAMILIES[family]

    def step(index: Value, current: Value, previous: Value) -> Sequence[Value]:
        k = op.Cast(index, to=ir.DataType.FLOAT) + 1.0
        return op.Where(k < n, following(x, k, current, previous), current), current

    steps = op.Cast(op.ReduceMax(n, keepdims=0), to=ir.DataType.INT64) if highest is None else highest - 1
    return op.Identity(repeat(steps, step, first(x), op.Expand(op.Constant(value_float=1.0), op.Shape(x)))[0])


def _evaluate(family: str, shifted: bool, x: Any, n: Any) -> Any:
    highest = max(int(n), 1) if isinstance(n, int | float) else None

    def values(x: Tensor, n: Tensor) -> Tensor:
        x, n = torch.broadcast_tensors(2 * x - 1 if shifted else x, n.trunc())
        result = polynomial(family, x.flatten(), n.flatten().clamp(min=1), highest).reshape(x.shape)
        return torch.where(n < 0, 0.0, torch.where(n == 0, 1.0, result))

    return in_float32(values)(x, n)


POLYNOMIALS = Lowering(
    "orthogonal-polynomials",
    """The Chebyshev, Hermite, Laguerre and Legendre polynomials of torch.special.

    Each is its three-term recurrence: written out for a small constant degree, else a Loop up to the highest degree.
    """,
    decompositions={
        getattr(getattr(torch.ops.aten, f"special_{prefix}{family}"), overload): partial(
            _evaluate, family, bool(prefix)
        )
        for family in _FAMILIES
        for prefix in (("", "shifted_") if family.startswith("chebyshev") else ("",))
        for overload in ("default", "n_scalar", "x_scalar")
    },
    translations=translations(polynomial),
)
