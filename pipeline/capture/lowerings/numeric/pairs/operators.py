"""ATen's operators on pairs. Each handler takes the overload, then its arguments with pairs for complex tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, cast

import torch

from .... import torch_compat
from ..matrices import identity, is_vector
from .pair import Pair, is_complex, paired, polar, power

aten = torch.ops.aten
Handler = Callable[..., Any]
_FILLS = ("value", "fill_value", "self", "other", "s")
"""Scalar arguments that are elements of the result, not sizes or axes."""


def _named(overload: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = (argument.name for argument in torch_compat.schema_of(overload).arguments)
    named = dict(zip(names, args, strict=False)) | kwargs
    return {name: value.to_real() if isinstance(value, torch.dtype) else value for name, value in named.items()}


def _call(overload: Any, named: dict[str, Any]) -> Any:
    # A part is not laid out in memory as the whole was.
    if overload in (aten.view.default, torch_compat.UNSAFE_VIEW):
        return named["self"].reshape(named["size"])
    return overload(**named)


def _part(name: str, value: Any, imaginary: bool) -> Any:
    if isinstance(value, list | tuple) and name == "tensors":
        return [_part("self", item, imaginary) for item in value]
    if torch.is_tensor(value):
        is_element = value.is_floating_point() or name in ("self", "src", "other", "values")
    else:
        is_element = is_complex(value) or (name in _FILLS and value is not None)
    return (paired(value).im if imaginary else paired(value).re) if is_element else value


def _reinterpreted(x: Any, dtype: torch.dtype) -> Any:
    """`view(dtype)`, between a complex tensor and its interleaved parts."""
    flat = torch.stack([x.re, x.im], -1).flatten(-2) if isinstance(x, Pair) else x
    flat = flat if flat.dtype == dtype.to_real() else flat.view(dtype.to_real())
    return Pair(flat[..., 0::2], flat[..., 1::2]) if dtype.is_complex else flat


def _linear(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """Operators that move, pick or sum elements: the same on each part."""
    if overload is aten.view.dtype:
        return _reinterpreted(*args)
    named = _named(overload, args, kwargs)
    re, im = (_call(overload, {k: _part(k, v, imaginary) for k, v in named.items()}) for imaginary in (False, True))
    return [Pair(*parts) for parts in zip(re, im, strict=True)] if isinstance(re, list | tuple) else Pair(re, im)


def _of_real_part(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """Sizes and factories, which only look at a tensor's shape. Gives real values, which the caller widens."""
    named = {k: paired(v).re if is_complex(v) else v for k, v in _named(overload, args, kwargs).items()}
    re = overload(**named)
    fills = [value for value in (*args, *kwargs.values()) if isinstance(value, complex)]
    return Pair(re, torch.full_like(re, fills[0].imag)) if fills else re


def _multilinear(overload: Any, *args: Any, **kwargs: Any) -> Pair:
    """Products: one real product for each choice of parts."""
    leaves, tree = torch_compat.tree_flatten((args, kwargs), is_leaf=lambda leaf: isinstance(leaf, Pair))
    choices = [[(leaf.re, 0), (leaf.im, 1)] if isinstance(leaf, Pair) else [(leaf, 0)] for leaf in leaves]
    sums: list[Any] = [None, None]
    for choice in itertools.product(*choices):
        args, kwargs = torch_compat.tree_unflatten([part for part, _ in choice], tree)
        term, (negative, slot) = overload(*args, **kwargs), divmod(sum(turn for _, turn in choice) % 4, 2)
        sums[slot] = term if sums[slot] is None else sums[slot] - term if negative else sums[slot] + term
    return Pair(*sums)


def _with_bias(overload: Any, x: Any, weight: Any, bias: Any = None, *args: Any, **kwargs: Any) -> Pair:
    product = _multilinear(overload, x, weight, None, *args, **kwargs)
    if bias is None:
        return product
    spatial = 0 if overload is aten.linear.default else paired(weight).re.dim() - 2
    result: Pair = product + _linear(aten.reshape.default, bias, [-1] + [1] * spatial)
    return result


def _add(a: Any, b: Any, alpha: Any = 1) -> Pair:
    b = b if alpha == 1 else _multiply(b, alpha)
    result: Pair = paired(a) + b if is_complex(a) else paired(b) + a
    return result


def _multiply(a: Any, b: Any) -> Any:
    if not isinstance(a, Pair) and not isinstance(b, Pair) and not torch.is_tensor(a) and not torch.is_tensor(b):
        return a * b
    return paired(a) * b if is_complex(a) else paired(b) * a if is_complex(b) else a * b


def _divide(a: Any, b: Any) -> Pair:
    if is_complex(a):
        return cast(Pair, paired(a) / b)
    return cast(Pair, b.reciprocal() * a if isinstance(b, Pair) else paired(1 / b) * a)


def _equal(a: Any, b: Any) -> Any:
    return (paired(a).re == paired(b).re) & (paired(a).im == paired(b).im)


def _solve(a: Any, b: Any, *, left: bool = True) -> Pair:
    """As the real system [[re, -im], [im, re]] of twice the size."""
    a, b = paired(a), paired(b)
    if not left:
        x = _solve(Pair(a.re.mT, a.im.mT), Pair(b.re.mT, b.im.mT))
        return Pair(x.re.mT, x.im.mT)
    axis = -1 if is_vector(b.re, a.re) else -2
    system = torch.cat([torch.cat([a.re, -a.im], -1), torch.cat([a.im, a.re], -1)], -2)
    x, n = torch.linalg.solve(system, torch.cat([b.re, b.im], axis)), a.re.shape[-1]
    return Pair(x.narrow(axis, 0, n), x.narrow(axis, n, n))


def _by_angles(name: str) -> Callable[..., Pair]:
    """A product of many: lengths multiply, and angles add."""
    product, total = getattr(torch, name), getattr(torch, name.replace("prod", "sum"))
    return lambda z, *args, dtype=None, **kwargs: polar(
        product(z.abs(), *args, **kwargs), total(z.angle(), *args, **kwargs)
    )


def _converted(z: Any, *args: Any, **kwargs: Any) -> Any:
    """The caller gives the result its type."""
    return z


def _spread(overload: Any, z: Pair, *args: Any, **kwargs: Any) -> Any:
    variance = getattr(aten.var, torch_compat.schema_of(overload).overload_name or "default")
    total = variance(z.re, *args, **kwargs) + variance(z.im, *args, **kwargs)
    return total.sqrt() if overload.overloadpacket is aten.std else total


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "complex": lambda re, im: Pair(*torch.broadcast_tensors(re, im)),
    "polar": polar,
    "view_as_complex view_as_complex_copy": lambda x: Pair(x.select(-1, 0), x.select(-1, 1)),
    "view_as_real view_as_real_copy": lambda z: torch.stack([z.re, z.im], -1),
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "conj _conj _conj_copy conj_physical _conj_physical": Pair.conj,
    "mH adjoint": lambda z: Pair(z.re.mT, -z.im.mT),
    "to _to_copy type_as resolve_conj resolve_neg clone contiguous alias detach lift_fresh_copy positive": _converted,
    "add": _add,
    "sub subtract": lambda a, b, alpha=1: _add(a, -b, alpha),
    "rsub": lambda a, b, alpha=1: _add(b, -a, alpha),
    "mul multiply": _multiply,
    "div divide true_divide": _divide,
    "pow": power,
    "square": lambda z: z * z,
    "reciprocal": Pair.reciprocal,
    "abs absolute": Pair.abs,
    "angle": Pair.angle,
    "sgn": Pair.sgn,
    "exp": Pair.exp,
    "expm1": lambda z: z.exp() - 1,
    "log": Pair.log,
    "log1p": lambda z: (z + 1).log(),
    "log2": lambda z: z.log() / math.log(2),
    "log10": lambda z: z.log() / math.log(10),
    "sqrt": Pair.sqrt,
    "rsqrt": lambda z: z.sqrt().reciprocal(),
    "sin": Pair.sin,
    "cos": Pair.cos,
    "tan": lambda z: -z.times_i().tanh().times_i(),
    "sinh": lambda z: -z.times_i().sin().times_i(),
    "cosh": lambda z: z.times_i().cos(),
    "tanh": Pair.tanh,
    "sigmoid": lambda z: ((z / 2).tanh() + 1) / 2,
    "eq": _equal,
    "ne": lambda a, b: ~_equal(a, b),
    "isnan": lambda z: z.re.isnan() | z.im.isnan(),
    "isinf": lambda z: z.re.isinf() | z.im.isinf(),
    "isfinite": lambda z: z.re.isfinite() & z.im.isfinite(),
    "prod": _by_angles("prod"),
    "cumprod": _by_angles("cumprod"),
    "linalg_solve": _solve,
    "linalg_inv inverse": lambda z: _solve(z, identity(z.re, *z.re.shape[-2:])),
    "vdot": lambda a, b: _multilinear(aten.dot.default, a.conj(), b),
    "linalg_vector_norm": lambda z, *args, dtype=None, **kwargs: aten.linalg_vector_norm(z.abs(), *args, **kwargs),
}
_HANDLERS: dict[str, Handler] = {
    """view _unsafe_view reshape flatten unflatten squeeze unsqueeze permute transpose t mT movedim expand repeat tile
    slice select narrow index index_select gather split split_with_sizes chunk unbind cat stack flip roll unfold
    diagonal diag_embed tril triu pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d repeat_interleave fft_fftshift fft_ifftshift
    where masked_fill fill copy index_put index_add slice_scatter select_scatter scatter_add
    neg sum mean cumsum trace""": _linear,
    """sym_size sym_numel zeros ones full empty eye scalar_tensor zeros_like ones_like full_like empty_like
    new_zeros new_ones new_full new_empty""": _of_real_part,
    "matmul mm bmm mv dot outer inner einsum tensordot kron": _multilinear,
    """linear convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d""": _with_bias,
    "var std": _spread,
}


def _ignoring_overload(function: Callable[..., Any]) -> Handler:
    return lambda overload, *args, **kwargs: function(*args, **kwargs)


HANDLERS: dict[Any, Handler] = {
    getattr(aten, name): handler
    for names, handler in (*_HANDLERS.items(), *((k, _ignoring_overload(f)) for k, f in _FUNCTIONS.items()))
    for name in names.split()
}
"""By overload packet."""
