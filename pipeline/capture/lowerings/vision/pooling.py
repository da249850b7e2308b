"""Pools whose sizes ONNX cannot hold as attributes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ....graph.spatial import pooling
from ....graph.spatial.emitter import Emitter, Length, Term
from ....graph.spatial.windows import Adaptive, Sliding
from ... import torch_compat
from ...lowering import Lowering, Replacement
from ..custom_operators import custom_operator, of_given_shape, translations, with_emitter
from .arguments import aten, is_fixed, number, per_axis, surely, when_exporting, whole_ratio
from .torchscript import POOL_SYMBOLICS, UNPOOL_SYMBOLICS

# A window crosses into an operator as its kernel, stride, padding and dilation. A stride of 0 marks an adaptive one,
# whose kernel is then its count.
Numbers = tuple[Any, Any, Any, Any]


def decode(numbers: Sequence[Length], ceil_mode: bool) -> list[pooling.Window]:
    return [
        Adaptive(kernel)
        if stride == 0
        else Sliding(kernel, stride, padding, padding, dilation, ceil_mode and stride != 1)
        for kernel, stride, padding, dilation in zip(*(numbers[field::4] for field in range(4)), strict=True)
    ]


@custom_operator("(Tensor x, SymInt[] shape, SymInt[] windows, bool ceil_mode) -> Tensor", of_given_shape)
@with_emitter
def _max_pool(g: Emitter, x: Term, shape: list[Length], windows: list[Length], ceil_mode: bool) -> Term:
    return pooling.max_pool(g, x, decode(windows, ceil_mode))


@custom_operator(
    "(Tensor x, SymInt[] shape, SymInt[] windows, bool ceil_mode) -> (Tensor, Tensor)",
    lambda x, shape, *_: (x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)),
)
@with_emitter
def _max_pool_with_indices(g: Emitter, x: Term, shape: list[Length], windows: list[Length], ceil_mode: bool) -> Any:
    return pooling.max_pool_with_indices(g, x, decode(windows, ceil_mode))


@custom_operator(
    "(Tensor x, SymInt[] shape, SymInt[] windows, bool ceil_mode, bool count_padding, SymInt? divisor) -> Tensor",
    of_given_shape,
)
@with_emitter
def _average_pool(g: Emitter, x: Term, shape: list[Length], windows: list[Length], ceil_mode: bool, *rest: Any) -> Term:
    return pooling.average_pool(g, x, decode(windows, ceil_mode), *rest)


@custom_operator("(Tensor x, SymInt[] shape, Tensor indices, int axes) -> Tensor", of_given_shape)
@with_emitter
def _max_unpool(g: Emitter, x: Term, shape: list[Length], indices: Term, axes: int) -> Term:
    return pooling.max_unpool(g, x, indices, shape[:-axes], shape[-axes:])


def _sliding(length: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> tuple[Numbers, Any]:
    """A window, and how many of it the axis holds."""
    reach = (kernel - 1) * dilation + 1
    if surely(kernel == length) and surely(padding == 0) and surely(dilation == 1):
        return (1, 0, 0, 1), 1
    overhang = padding
    if ceil:
        overhang = torch.sym_min(padding + stride - 1, reach - 1)
    return (kernel, stride, padding, dilation), (length + padding + overhang - reach) // stride + 1


def _adaptive(length: Any, size: Any) -> tuple[Numbers, Any]:
    ratio = whole_ratio(length, size)
    return ((size, 0, 0, 1) if ratio is None or surely(size == 1) else (ratio, ratio, 0, 1)), size


def _run(operator: Any, x: torch.Tensor, axes: list[tuple[Numbers, Any]], *arguments: Any) -> Any:
    unbatched = x.dim() == len(axes) + 1
    x = x.unsqueeze(0) if unbatched else x
    shape = [*x.shape[:2], *(size for _, size in axes)]
    result = operator(x, shape, [field for window, _ in axes for field in window], *arguments)
    if not unbatched:
        return result
    return tuple(part.squeeze(0) for part in result) if isinstance(result, tuple) else result.squeeze(0)


def _windows(axes: int, x: torch.Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> Any:
    kernels = per_axis(kernel, axes)
    fields = kernels, per_axis(stride, axes, kernels), per_axis(padding, axes), per_axis(dilation, axes)
    return [_sliding(*numbers, ceil) for numbers in zip(x.shape[-axes:], *fields, strict=True)]


def _is_plain(axes: int, x: torch.Tensor, *arguments: Any) -> bool:
    """Whether this is the everyday image pool, which the exporter gets right."""
    fields = [argument for argument in arguments if argument is not None]
    pairs = [field if isinstance(field, list | tuple) else (field, field) for field in fields]
    return axes == 2 and x.dim() == 4 and all(len(pair) != 1 and is_fixed(*pair) for pair in pairs)


def max_pool(
    axes: int,
    with_indices: bool,
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    if not (with_indices or ceil_mode) and _is_plain(axes, input, kernel_size, stride, padding, dilation):
        return NotImplemented
    windows = _windows(axes, input, kernel_size, stride, padding, dilation, ceil_mode)
    if input.is_floating_point():
        return _run(_max_pool_with_indices if with_indices else _max_pool, input, windows, bool(ceil_mode))
    values, indices = _run(_max_pool_with_indices, input.long(), windows, bool(ceil_mode))
    return (values.to(input.dtype), indices) if with_indices else values.to(input.dtype)


def avg_pool(
    axes: int,
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Any:
    if not ceil_mode and divisor_override is None and _is_plain(axes, input, kernel_size, stride, padding):
        return NotImplemented
    windows = _windows(axes, input, kernel_size, stride, padding, 1, ceil_mode)
    return _run(_average_pool, input, windows, bool(ceil_mode), bool(count_include_pad), number(divisor_override))


def lp_pool(
    axes: int, input: torch.Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
) -> Any:
    windows, ceil_mode = _windows(axes, input, kernel_size, stride, 0, 1, ceil_mode), bool(ceil_mode)
    if math.isinf(norm_type):
        sign = math.copysign(1, norm_type)
        return _run(_max_pool, input.abs() * sign, windows, ceil_mode) * sign
    mean = _run(_average_pool, input.pow(norm_type), windows, ceil_mode, True, None)
    return (mean * math.prod(per_axis(kernel_size, axes))).pow(1.0 / norm_type)


def _bins(axes: int, x: torch.Tensor, output_size: Any) -> list[tuple[Numbers, Any]]:
    sizes = zip(x.shape[-axes:], per_axis(output_size, axes), strict=True)
    return [_adaptive(length, length if size is None else size) for length, size in sizes]


def adaptive_avg_pool(axes: int, input: torch.Tensor, output_size: Any) -> Any:
    return _run(_average_pool, input, _bins(axes, input, output_size), False, False, None)


def adaptive_max_pool(
    axes: int, with_indices: bool, input: torch.Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    return _run(_max_pool_with_indices if with_indices else _max_pool, input, _bins(axes, input, output_size), False)


def max_unpool(
    axes: int,
    input: torch.Tensor,
    indices: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> Any:
    if output_size is None:
        kernels = per_axis(kernel_size, axes)
        fields = zip(
            input.shape[-axes:], kernels, per_axis(stride, axes, kernels), per_axis(padding, axes), strict=True
        )
        output_size = [(length - 1) * step + kernel - 2 * pad for length, kernel, step, pad in fields]
    return _max_unpool(input, [*input.shape[:-axes], *per_axis(output_size, axes)[-axes:]], indices, axes)


def _replacements(axes: int) -> dict[str, Replacement]:
    return {
        f"avg_pool{axes}d": when_exporting(avg_pool, axes),
        f"max_pool{axes}d": when_exporting(max_pool, axes, False),
        f"max_pool{axes}d_with_indices": when_exporting(max_pool, axes, True),
        f"adaptive_avg_pool{axes}d": when_exporting(adaptive_avg_pool, axes),
        torch_compat.ADAPTIVE_AVG_POOL.format(axes=axes): when_exporting(adaptive_avg_pool, axes),
        f"adaptive_max_pool{axes}d": when_exporting(adaptive_max_pool, axes, True),
    }


_CALLS: dict[Any, Replacement] = {}
_DECOMPOSITIONS: dict[Any, Replacement] = {}
for _axes in (1, 2, 3):
    for _name, _replacement in _replacements(_axes).items():
        if hasattr(aten, _name):
            _DECOMPOSITIONS[getattr(aten, _name).default] = _replacement
        _CALLS |= {getattr(home, _name): _replacement for home in (torch, aten, F) if hasattr(home, _name)}
        _CALLS |= dict.fromkeys(torch_compat.native_functions(_name), _replacement)
    # Unlike the operator of its name, this function returns no indices.
    _CALLS[getattr(F, f"adaptive_max_pool{_axes}d")] = when_exporting(adaptive_max_pool, _axes, False)
    _CALLS[getattr(F, f"adaptive_max_pool{_axes}d_with_indices")] = when_exporting(adaptive_max_pool, _axes, True)
    _CALLS[getattr(F, f"lp_pool{_axes}d")] = when_exporting(lp_pool, _axes)

POOL_SIZES = Lowering(
    "pool-sizes",
    """Keeps a pool right at every size when its window follows the input's shape.

ONNX holds a kernel as an attribute, so the exporter bakes in the example's: `avg_pool2d(x, x.shape[2:])` and adaptive
pooling are then right at one size only. This matches average, max and Lp pools and their adaptive forms, in one to
three dimensions, with sizes given as numbers, lists, tensors or arithmetic on shapes. Each axis becomes:

- a native pool, where its window is constant;
- a reduction, where the window spans the axis;
- otherwise a Gather of each window's elements and a reduction over them, which is linear in the input.

It also honours `divisor_override`, which the exporter drops, and computes indices without MaxPool's second output.""",
    calls=_CALLS | _DECOMPOSITIONS,
    decompositions=_DECOMPOSITIONS,
    translations=translations(_max_pool, _max_pool_with_indices, _average_pool),
    symbolics=POOL_SYMBOLICS,
)

MAX_UNPOOL = Lowering(
    "max-unpool",
    """Writes max unpooling as one ScatterElements into zeros.

PyTorch's own decomposition compares sizes as it goes, and flattens the batch into the indices.""",
    calls={getattr(F, f"max_unpool{axes}d"): when_exporting(max_unpool, axes) for axes in (1, 2, 3)},
    translations=translations(_max_unpool),
    symbolics=UNPOOL_SYMBOLICS,
)
