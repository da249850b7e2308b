"""Running products, extremes and log-sums, in a logarithmic number of steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from ...lowering import Lowering
from ..custom_operators import custom_operator, translations
from ..onnx_script import Value, arange, op, repeat, size

aten = torch.ops.aten
_POWERS = [2**exponent for exponent in range(31)]


def _scan(combine: Callable[..., Sequence[Value]], axis: int, x: Value, *more: Value) -> Sequence[Value]:
    """Hillis and Steele's scan: step k folds in what lies 2**k places earlier. `combine` takes the earlier first."""
    length, powers = size(x, axis), op.Constant(value_ints=_POWERS)
    places, trailing = arange(length), list(range(1, len(x.shape) - axis))
    if isinstance(length, int):
        steps = max(length - 1, 0).bit_length()
    else:
        steps = op.ReduceSum(op.Cast(powers < length, to=ir.DataType.INT64), keepdims=0)

    def step(k: Value, *state: Value) -> Sequence[Value]:
        source = places - op.Gather(powers, k)
        inside = source >= 0
        earlier = [op.Gather(part, op.Where(inside, source, 0), axis=axis) for part in state]
        inside = op.Unsqueeze(inside, trailing) if trailing else inside
        return [op.Where(inside, new, old) for new, old in zip(combine(*earlier, *state), state, strict=True)]

    return [op.Identity(result) for result in repeat(steps, step, x, *more)]


@custom_operator("(Tensor x, int axis) -> Tensor", lambda x, axis: x.new_empty(x.shape))
def running_product(x: Value, axis: int) -> Value:
    return _scan(lambda earlier, own: [earlier * own], axis, x)[0]


@custom_operator("(Tensor x, int axis) -> Tensor", lambda x, axis: x.new_empty(x.shape))
def running_log_sum(x: Value, axis: int) -> Value:
    def combine(earlier: Value, own: Value) -> Sequence[Value]:
        gap = op.Where(op.Equal(earlier, own), 0.0, op.Abs(earlier - own))  # Equal infinities would give NaN.
        return [op.Max(earlier, own) + op.Log(op.Exp(-gap) + 1.0)]

    return _scan(combine, axis, x)[0]


@custom_operator(
    "(Tensor x, Tensor places, int axis, bool largest) -> (Tensor, Tensor)",
    lambda x, places, axis, largest: (x.new_empty(x.shape), places.new_empty(x.shape)),
)
def running_extreme(x: Value, places: Value, axis: int, largest: bool) -> Sequence[Value]:
    def combine(earlier: Value, earlier_place: Value, own: Value, own_place: Value) -> Sequence[Value]:
        wins = own >= earlier if largest else own <= earlier
        if x.dtype.is_floating_point():
            wins = op.Or(wins, op.IsNaN(own))
        return op.Where(wins, own, earlier), op.Where(wins, own_place, earlier_place)

    return _scan(combine, axis, x, places)


@custom_operator("(Tensor decay, Tensor inflow, int axis) -> Tensor", lambda decay, x, axis: x.new_empty(x.shape))
def linear_recurrence(decay: Value, inflow: Value, axis: int) -> Value:
    """h[t] = decay[t] * h[t - 1] + inflow[t], from zero. Both have one shape."""

    def combine(earlier_decay: Value, earlier: Value, own_decay: Value, own: Value) -> Sequence[Value]:
        return earlier_decay * own_decay, earlier * own_decay + own

    return _scan(combine, axis, decay, inflow)[1]


def _widened(x: Tensor) -> Tensor:
    """At least 1-D, and of a type that every TensorRT does arithmetic in."""
    x = x if x.dim() else x.unsqueeze(0)
    return x.float() if x.is_floating_point() else x.long()


def _accumulated_type(x: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype or (x.dtype if x.is_floating_point() else torch.int64)


def cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    dtype = _accumulated_type(x, dtype)
    wide = _widened(x.to(dtype))
    result: Tensor = running_product(wide, dim % wide.dim())
    return result.reshape(x.shape).to(dtype)


def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    wide = _widened(x)
    result: Tensor = running_log_sum(wide, dim % wide.dim())
    return result.reshape(x.shape).to(x.dtype)


def _extreme(x: Tensor, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    wide = _widened(x)
    axis = dim % wide.dim()
    places = torch.arange(wide.shape[axis]).reshape(-1, *[1] * (wide.dim() - axis - 1)).expand_as(wide)
    values, places = running_extreme(wide, places, axis, largest)
    return values.reshape(x.shape).to(x.dtype), places.reshape(x.shape)


def cumsum(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    dtype = _accumulated_type(x, dtype)
    return NotImplemented if x.dtype == dtype else x.to(dtype).cumsum(dim, dtype=dtype)


SCANS = Lowering(
    "running-reductions",
    """cumprod, cummax, cummin, logcumsumexp, and cumsum of booleans and small integers.

    ONNX has only CumSum, and only for numbers that are already wide. The others become log2(n) steps, each of which
    combines every element with the one 1, 2, 4, … places before it: exact with zeros, negative factors, infinities and
    NaN, where exp(cumsum(log x)) is not. Ties give the last index, as in PyTorch. Axes that are dynamic or longer than
    64 take a Loop.
    """,
    decompositions={
        aten.cumprod.default: cumprod,
        aten.logcumsumexp.default: logcumsumexp,
        aten.cummax.default: lambda x, dim: _extreme(x, dim, largest=True),
        aten.cummin.default: lambda x, dim: _extreme(x, dim, largest=False),
        aten.cumsum.default: cumsum,
    },
    translations=translations(running_product, running_log_sum, running_extreme, linear_recurrence),
)
