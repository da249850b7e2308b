"""The calls of `interpolate` that ONNX's Resize does not reproduce."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from onnx import TensorProto

from ....graph.spatial import resampling
from ....graph.spatial.emitter import Emitter, Length, Term
from ....graph.spatial.resampling import Filter, Stretch
from ... import torch_compat
from ...lowering import Lowering, Unsupported
from ..custom_operators import custom_operator, of_given_shape, translations, with_emitter
from . import torchscript
from .arguments import aten, is_fixed, per_axis, surely, when_exporting, whole_ratio
from .pooling import adaptive_avg_pool

_FILTERS = {"linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic", "lanczos": "lanczos"}


def resize_axis(
    g: Emitter, x: Term, axis: int, size: Length, step: Term | None, mode: str, align_corners: bool, antialias: bool
) -> Term:
    """One axis, in the float32 arithmetic of PyTorch's kernels. `step` is one over the scale factor, if any."""
    length, outputs = g.length(x, axis), g.real(g.steps(size))
    most = (length - 1, g.maximum(size - 1, 1)) if align_corners else (length, size)
    if align_corners:
        step = g.real(most[0] * g.minimum(size - 1, 1)) / g.real(most[1])
    elif step is None:
        step = g.real(length) / g.real(size)
    elif antialias or _FILTERS.get(mode) == "linear":
        step = g.Where(g.Equal(length, size), 1.0, step)
    if mode not in _FILTERS:
        return resampling.pick(g, x, axis, (outputs if mode == "nearest" else outputs + 0.5) * step)
    sources = outputs * step if align_corners and not antialias else (outputs + 0.5) * step - 0.5
    if antialias:
        return resampling.interpolate(g, x, axis, sources, Filter(_FILTERS[mode], -0.5), Stretch(step, most), True)
    return resampling.interpolate(g, x, axis, sources, Filter(_FILTERS[mode]))


@custom_operator(
    "(Tensor x, SymInt[] shape, int axis, Tensor? step, str mode, bool align_corners, bool antialias) -> Tensor",
    of_given_shape,
)
@with_emitter
def _resize_axis(g: Emitter, x: Term, shape: list[Length], axis: int, *arguments: Any) -> Term:
    return resize_axis(g, x, axis, shape[axis], *arguments)


def interpolate(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    axes, lengths = input.dim() - 2, input.shape[2:]
    scales = None if scale_factor is None else per_axis(scale_factor, axes)
    by_scale = not (recompute_scale_factor or align_corners or mode == "area")
    has_resize = input.is_floating_point() and not antialias and mode != "nearest-exact"
    if scales and by_scale and has_resize and all(map(_is_exact_in_float32, scales)):
        return NotImplemented if isinstance(scale_factor, int | float) else _native(input, mode, False, None, scales)
    sizes = per_axis(size, axes) if scales is None else list(map(_scaled, lengths, scales))
    if mode == "area":
        return adaptive_avg_pool(axes, input, sizes)
    if mode in _FILTERS and not input.is_floating_point():
        raise Unsupported(
            f"{mode} interpolation of {input.dtype} uses fixed-point weights, which TensorRT cannot reproduce",
            "convert the image to float before resizing it",
        )
    steps = list(map(_step, lengths, sizes, scales)) if scales and by_scale else [None] * axes
    if has_resize and all(step is None for step in steps) and (mode != "nearest" or _rounds_alike(lengths, sizes)):
        return _native(input, mode, bool(align_corners), sizes, None)
    for axis in range(-1, -axes - 1, -1):
        if steps[axis] is not None or not surely(sizes[axis] == lengths[axis]):
            shape = list(input.shape)
            shape[axis] = sizes[axis]
            input = _resize_axis(input, shape, axis, steps[axis], mode, bool(align_corners), bool(antialias))
    return input


def _native(x: torch.Tensor, mode: str, align_corners: bool, sizes: list[Any] | None, scales: list[Any] | None) -> Any:
    operator = getattr(aten, f"upsample_{mode}{x.dim() - 2}d").vec
    return operator(x, sizes, scales) if mode == "nearest" else operator(x, sizes, align_corners, scales)


def _is_exact_in_float32(scale: Any) -> bool:
    """ONNX multiplies a size by its scale in float32, and PyTorch in float64."""
    return is_fixed(scale) and (float(scale).is_integer() or math.frexp(scale)[0] == 0.5)


def _scaled(length: Any, scale: Any) -> Any:
    if is_fixed(scale) and float(scale * 1024).is_integer():
        numerator, denominator = float(scale).as_integer_ratio()
        return length * numerator // denominator
    return torch.sym_int(length * scale)


def _step(length: Any, size: Any, scale: Any) -> torch.Tensor | None:
    """One over the scale factor, unless that is the ratio of the sizes anyway."""
    if is_fixed(scale) and (float(scale).is_integer() or (is_fixed(length) and length * scale == size)):
        return None
    return torch.scalar_tensor(1.0 / scale, dtype=torch.float32)


def _rounds_alike(lengths: Sequence[Any], sizes: Sequence[Any]) -> bool:
    """Whether no source coordinate can fall just short of a whole number in one runtime and on it in another."""
    for length, size in zip(lengths, sizes, strict=True):
        ratio = whole_ratio(size, length) or whole_ratio(length, size)
        if not (ratio and ratio & (ratio - 1) == 0) and not (is_fixed(length, size) and math.gcd(length, size) == 1):
            return False
    return True


def _from_aten(mode: str, antialias: bool = False) -> Any:
    """For a saved program, which holds the operators that `interpolate` called."""

    def decompose(x: torch.Tensor, size: Any, *rest: Any) -> Any:
        align_corners, scales = rest if mode in _FILTERS else (None, *rest)
        return interpolate(x, size, scales, mode, align_corners, None, antialias)

    return decompose


def _symbolic(mode: str, axes: int, antialias: bool = False) -> Any:
    def symbolic(context: Any, x: Any, size: Any, *rest: Any) -> Any:
        g = torchscript.emitter(context)
        result, align_corners = g.term(x), mode in _FILTERS and bool(torchscript.constant(rest[0]))
        sizes = None if size.node().mustBeNone() else torchscript.lengths(g, size, axes)
        for axis in range(-1, -axes - 1, -1):
            if sizes:
                result = resize_axis(g, result, axis, sizes[axis], None, mode, align_corners, antialias)
            else:
                scale = torchscript.constant(rest[-1])[axis]
                scaled = g.whole(g.Cast(g.length(result, axis), to=TensorProto.DOUBLE) * np.float64(scale))
                result = resize_axis(g, result, axis, scaled, g.Identity(1.0 / scale), mode, align_corners, antialias)
        return result.value

    return symbolic


_UNTRANSLATED = {
    **{torch_compat.UPSAMPLE_ANTIALIASED.format(mode=mode): (mode, 2, True) for mode in ("bilinear", "bicubic")},
    **{torch_compat.UPSAMPLE_NEAREST_EXACT.format(axes=axes): ("nearest-exact", axes, False) for axes in (1, 2, 3)},
}
"""The operators that neither exporter writes, each with its mode, its number of axes and whether it antialiases."""

INTERPOLATE = Lowering(
    "interpolate",
    """Resizes as PyTorch does at every size, where ONNX's Resize would not.

Resize stays for linear and cubic resizing to a size, and for scale factors that are whole numbers or powers of two.
The rest becomes, for each axis, a Gather of every output's neighbours and their weighted sum:

- other scale factors, also those computed from shapes, since ONNX would find the output size in float32;
- nearest resizing by an uneven ratio, where runtimes round a coordinate to different pixels;
- `nearest-exact`, `lanczos` and `antialias=True`.

`area` is adaptive average pooling.""",
    calls={F.interpolate: when_exporting(interpolate)},
    decompositions={
        getattr(aten, name).vec: _from_aten(mode, antialias) for name, (mode, _, antialias) in _UNTRANSLATED.items()
    },
    translations=translations(_resize_axis),
    symbolics={f"aten::{name}": _symbolic(*form) for name, form in _UNTRANSLATED.items()},
)
