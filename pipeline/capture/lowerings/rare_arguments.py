"""Arguments, given or left out, that the exporter's translations get wrong."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from ..lowering import Lowering
from .numeric.matrices import identity

aten = torch.ops.aten


def _over_every_axis(overload: Any, x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Any:
    if dim:
        return NotImplemented
    return overload(x, list(range(x.dim())), keepdim) if x.dim() else x.clone()


def _conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] = (0, 0, 0),
    dilation: Sequence[int] = (1, 1, 1),
    groups: int = 1,
) -> Any:
    if bias is not None:
        return NotImplemented
    return aten.conv3d.default(x, weight, weight.new_zeros(weight.shape[0]), stride, padding, dilation, groups)


def _place_among_all(overload: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return overload(x).reshape([1] * x.dim()) if dim is None and keepdim else NotImplemented


def _vector_norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if dim or not keepdim:
        return NotImplemented
    return torch.linalg.vector_norm(x, ord, dtype=dtype).reshape([1] * x.dim())


def _casting_first(overload: Any, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    return NotImplemented if dtype in (None, x.dtype) else overload(x.to(dtype), dim)


def _product_alone(x: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    """With a beta of 0 the first operand is not read, and may hold NaN or infinity."""
    return a @ b * alpha if beta == 0 else NotImplemented


def _one_step(base: float | None, start: Any, end: Any, steps: int, *args: float, **options: Any) -> Any:
    if steps != 1:
        return NotImplemented
    first = start.reshape(1) if torch.is_tensor(start) else torch.full((1,), start)
    first = first if base is None else float(args[0] if args else base) ** first
    return first.to(options.get("dtype") or torch.float32)


def _power_of_zero(a: Tensor, n: int) -> Any:
    return identity(a, *a.shape[-2:]).clone() if n == 0 else NotImplemented


def _narrow(input: Tensor, dim: int, start: Any, length: Any) -> Any:
    if not torch.is_tensor(start):
        return NotImplemented
    return input.index_select(dim, torch.where(start < 0, start + input.shape[dim], start) + torch.arange(length))


def _without_placeholders(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    """PyTorch passes over a tensor of shape [0], whatever the rank of the others."""
    kept = [x for x in tensors if x.dim() > 1]
    if len(kept) in (0, len(tensors)):
        return NotImplemented
    dtype = reduce(torch.promote_types, (x.dtype for x in tensors))
    return torch.cat([x.to(dtype) for x in kept], dim)


def _roll_by_sizes(x: Tensor, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Any:
    if all(isinstance(shift, int) for shift in shifts):
        return NotImplemented
    rolled = x if dims else x.flatten()
    for shift, axis in zip(shifts, dims or [0], strict=True):
        length = rolled.shape[axis]
        rolled = rolled.index_select(axis, (torch.arange(length) - shift) % length)
    return rolled if dims else rolled.reshape(x.shape)


def _each(function: Any, *overloads: Any) -> dict[Any, Any]:
    return {overload: partial(function, overload) for overload in overloads}


_TENSOR_ENDS = ("Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")

RARE_ARGUMENTS = Lowering(
    "rare-arguments",
    """Arguments that the exporter fails on or ignores.

    They are: `amax` and `amin` with no axis; `argmax`, `argmin` and `vector_norm` with `keepdim` and no axis; a 3-D
    convolution with no bias; the `dtype` of a softmax; a `beta` of 0; `narrow` from a tensor's value;
    a batch of matrices to the power 0; one step of `linspace` between tensors; `torch.empty(0)` in a `cat`; and a
    `roll` whose shift follows a size.
    """,
    calls={torch.narrow: _narrow, Tensor.narrow: _narrow},
    decompositions={
        **_each(_over_every_axis, aten.amax.default, aten.amin.default),
        **_each(_place_among_all, aten.argmax.default, aten.argmin.default),
        **_each(_casting_first, aten.softmax.int, aten.log_softmax.int),
        **dict.fromkeys((aten.addmm.default, aten.addmv.default, aten.baddbmm.default), _product_alone),
        **{getattr(aten.linspace, name): partial(_one_step, None) for name in _TENSOR_ENDS},
        **{getattr(aten.logspace, name): partial(_one_step, 10) for name in _TENSOR_ENDS},
        aten.linalg_vector_norm.default: _vector_norm,
        **dict.fromkeys((aten.linalg_matrix_power.default, aten.matrix_power.default), _power_of_zero),
        aten.conv3d.default: _conv3d,
        aten.roll.default: _roll_by_sizes,
        **dict.fromkeys((aten.cat.default, aten.concat.default, aten.concatenate.default), _without_placeholders),
    },
)
