"""Runs the model in float64, or with every operator rounding another way, to see how far PyTorch can be trusted."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ...checks.jittered_graph import SENTINEL
from ...errors import ConversionError
from ...graph.arrays import Feed
from ...graph.operators import operator_names
from ..torch_compat import intercepting_operators, tree_leaves, tree_map_only, writes_to_an_argument
from .probing import ModelRaised

_WIDER = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64)
_WIDER[torch.complex64] = torch.complex128

_EXACT = operator_names(
    """add sub rsub mul div neg abs sign sgn floor ceil round trunc frac fmod remainder floor_divide copysign
    eq ne lt le gt ge isnan isinf isin isneginf isposinf signbit nan_to_num where masked_fill masked_select
    masked_scatter clamp clamp_min clamp_max hardtanh relu leaky_relu threshold hardshrink heaviside maximum minimum
    fmax fmin max min amax amin aminmax argmax argmin cummax cummin any all nonzero bucketize searchsorted
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
    clone copy to_copy lift_fresh local_scalar_dense unsafe_view cat stack repeat roll flip tril triu constant_pad_nd
    index index_select index_put gather scatter embedding unique2 unique_dim unique_consecutive resize fill zero
    empty empty_like empty_strided new_empty zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full
    scalar_tensor arange"""
)
"""IEEE 754 fixes the result of plain arithmetic, and copies and comparisons have only one."""
_APPROXIMATED = operator_names("sigmoid elu celu softplus gelu silu mish erf")
"""Runtimes get these right to the last place of 1, and not of a result that is near zero."""
_UNORDERED = operator_names("topk sort kthvalue median mode")
"""PyTorch does not promise which of two equal values comes first, be they zeros."""
_ANGLES = operator_names("atan2 angle")
"""At zero they follow its sign, which rounding decides."""
_LOSING_NAN = _UNORDERED | operator_names("argmax argmin max min")
_DECISIONS = operator_names("eq ne lt le gt ge floor_divide remainder fmod threshold hardshrink")
_FACTORISING: tuple[str, ...] = (
    "linalg_svd",
    "linalg_eig",
    "linalg_qr",
    "linalg_lu",
    "linalg_cholesky",
    "linalg_inv",
    "linalg_solve",
)
_FACTORISING += ("linalg_det", "linalg_slogdet", "linalg_lstsq", "linalg_pinv", "cholesky")
_BOUNDARIES = {"searchsorted": 0, "bucketize": 1}
"""The argument that must be sorted."""
_TINY = 1e-20
_SUMS = frozenset(("sum", "cumsum"))
_POOL = 262_139
"""A prime, so that the noise does not repeat along any axis."""


def in_float64(run: Callable[[Feed], Feed], feed: Feed) -> Feed | None:
    """None where the model cannot compute in it."""
    wide = {name: array.astype(np.float64) if "float" in array.dtype.name else array for name, array in feed.items()}
    with _WidenedCalls():
        return _intercepted(run, wide, _widened)


def jittered(run: Callable[[Feed], Feed], feed: Feed, amplitude: float, seed: int) -> Feed | None:
    return _intercepted(run, feed, _Jitter(amplitude, seed))


def _intercepted(run: Callable[[Feed], Feed], feed: Feed, handler: Callable[..., Any]) -> Feed | None:
    try:
        with intercepting_operators(handler):
            return run(feed)
    except (ModelRaised, ConversionError):
        return None


def _widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(_WIDER.get(tensor.dtype, tensor.dtype))


class _WidenedCalls(TorchFunctionMode):
    """Functions such as `conv2d` refuse operands of two types before any operator runs."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        in_place = getattr(func, "__name__", "").endswith("_")
        is_wide = any(isinstance(x, torch.Tensor) and x.dtype == torch.float64 for x in tree_leaves((args, kwargs)))
        if is_wide and not in_place:
            args, kwargs = tree_map_only(torch.Tensor, _widen, (args, kwargs))
        return func(*args, **(kwargs or {}))


def _widened(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A weight is widened only while it is read, so the model is never copied."""
    if operator.is_view:
        return operator(*args, **kwargs)
    if writes_to_an_argument(operator):
        return operator(args[0], *tree_map_only(torch.Tensor, lambda x: _like(x, args[0]), args[1:]), **kwargs)
    args, kwargs = tree_map_only(torch.Tensor, _widen, (args, kwargs))
    if operator.overloadpacket.__name__ in _DECISIONS or kwargs.get("rounding_mode"):
        # A threshold of 0.3 is the float32 nearest to it, which an input can equal.
        args = tree_map_only(float, lambda number: torch.tensor(number, dtype=torch.float32).item(), args)
    if kwargs.get("dtype") in _WIDER:
        kwargs["dtype"] = _WIDER[kwargs["dtype"]]
    return tree_map_only(torch.Tensor, _widen, operator(*args, **kwargs))


def _like(tensor: torch.Tensor, target: Any) -> torch.Tensor:
    both_float = isinstance(target, torch.Tensor) and target.is_floating_point() and tensor.is_floating_point()
    return tensor.to(target.dtype) if both_float else tensor


class _Jitter:
    def __init__(self, amplitude: float, seed: int) -> None:
        self._amplitude, self._generator = amplitude, torch.Generator().manual_seed(seed)
        self._pool = torch.rand(_POOL, generator=self._generator) * 2 - 1

    def __call__(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = operator.overloadpacket.__name__.strip("_")
        if operator.is_view or not self._amplitude:
            return operator(*args, **kwargs)
        if name in _LOSING_NAN or (name == "to_copy" and _is_integer(kwargs.get("dtype"))):
            args = (self._without_nan(args[0], name == "to_copy"), *args[1:])
        if name in _BOUNDARIES and not _is_sorted(args[_BOUNDARIES[name]], kwargs.get("sorter")):
            return operator(*args, **kwargs) + 1  # the result is whatever the search happens to meet
        if name in _EXACT or kwargs.get("stable"):
            return operator(*args, **kwargs)
        noisy_result = partial(self._noisy, name, 1.0 if name in _APPROXIMATED else 0.0)
        if writes_to_an_argument(operator):
            result = operator(*args, **kwargs)
            return result.copy_(noisy_result(result)) if isinstance(result, torch.Tensor) else result
        if name.startswith(_FACTORISING):
            return self._factorised(operator, name, args, kwargs)
        # A whole exponent must stay whole, or a negative base gives NaN.
        count = 1 if name == "pow" else len(args)
        noisy = tree_map_only(
            torch.Tensor, partial(self._noisy, name, _TINY if name in _UNORDERED | _ANGLES else 0.0), args[:count]
        )
        return tree_map_only(torch.Tensor, noisy_result, operator(*noisy, *args[count:], **kwargs))

    def _factorised(self, operator: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Its rounding is that of the largest entry, which decides all where a matrix is singular."""

        def noisy(matrix: torch.Tensor) -> torch.Tensor:
            return self._noisy(name, max(float(matrix.abs().max()) if matrix.numel() else 0, _TINY), matrix)

        results = operator(*tree_map_only(torch.Tensor, noisy, args), **kwargs)
        if name.endswith("_ex") and results[-1].any():
            # It reports a failure, and promises nothing of its result.
            return type(results)([torch.full_like(results[0], torch.nan), *results[1:]])
        return results

    def _noisy(self, name: str, least: float, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_complex():
            return torch.view_as_complex(self._noisy(name, least, torch.view_as_real(tensor.resolve_conj())))
        if not tensor.is_floating_point() or tensor.is_nested or tensor.layout != torch.strided:
            return tensor
        size = tensor.abs().clamp_(min=least)
        if tensor.numel() and not size.max() < SENTINEL:
            size = torch.where(size < SENTINEL, size, 0)
        if name in _SUMS:
            size = torch.where(size.floor() < size, size, 0)  # counts come out the same in any order
        step = self._amplitude * torch.finfo(tensor.dtype).eps
        return torch.addcmul(tensor, size, self._uniform(tensor), value=step, out=torch.empty_like(tensor))

    def _without_nan(self, tensor: torch.Tensor, cast: bool) -> torch.Tensor:
        """The rank of a NaN, and the integer that it or an infinity is cast to, differ from one runtime to the next."""
        if not tensor.is_floating_point():
            return tensor
        undefined = ~(tensor.abs() < 2.0**63) if cast else tensor.isnan()
        return torch.where(undefined, self._uniform(tensor) * 1e4, tensor)

    def _uniform(self, like: torch.Tensor) -> torch.Tensor:
        """From -1 to 1. Drawing a number for every value would take longer than the model does."""
        start, count = int(torch.randint(_POOL, (), generator=self._generator)), like.numel()
        pool = self._pool if start + count <= _POOL else self._pool.repeat(count // _POOL + 2)
        return pool[start : start + count].view(like.shape).to(like.dtype)


def _is_sorted(boundaries: torch.Tensor, sorter: torch.Tensor | None) -> bool:
    ordered = boundaries if sorter is None else boundaries.gather(-1, sorter)
    return bool((ordered[..., 1:] >= ordered[..., :-1]).all())


def _is_integer(dtype: torch.dtype | None) -> bool:
    return dtype is not None and not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)
