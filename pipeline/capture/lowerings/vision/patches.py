"""Unfolding, folding and convolution with sizes that follow the input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ....graph.spatial import patches
from ....graph.spatial.emitter import Emitter, Length, Term
from ....graph.spatial.windows import Sliding
from ...lowering import Lowering
from ..custom_operators import custom_operator, of_given_shape, translations, with_emitter
from .arguments import is_fixed, number, per_axis, when_exporting
from .torchscript import deform_conv2d


def _encode(windows: Sequence[Sliding]) -> list[Any]:
    return [field for w in windows for field in (w.kernel, w.stride, w.before, w.after, w.dilation)]


def _decode(numbers: Sequence[Any]) -> list[Sliding]:
    return [Sliding(*numbers[start : start + 5]) for start in range(0, len(numbers), 5)]


def _count(length: Any, window: Sliding) -> Any:
    return (length + window.before + window.after - window.reach) // window.stride + 1


@custom_operator("(Tensor x, SymInt[] shape, SymInt[] windows) -> Tensor", of_given_shape)
@with_emitter
def _unfold(g: Emitter, x: Term, shape: list[Length], windows: list[Length]) -> Term:
    return patches.unfold(g, x, _decode(windows))[0]


@custom_operator("(Tensor x, SymInt[] shape, SymInt[] windows) -> Tensor", of_given_shape)
@with_emitter
def _fold(g: Emitter, x: Term, shape: list[Length], numbers: list[Length]) -> Term:
    windows = _decode(numbers)
    return patches.fold(g, x, shape[2:], windows, [w.count(g, n) for w, n in zip(windows, shape[2:], strict=True)])


@custom_operator("(Tensor x, SymInt[] shape, int axis, SymInt step) -> Tensor", of_given_shape)
@with_emitter
def _frames(g: Emitter, x: Term, shape: list[Length], axis: int, step: Length) -> Term:
    frames = g.Gather(x, Sliding(shape[-1], step).positions(g, g.length(x, axis)), axis=axis)
    return g.Transpose(frames, perm=[*range(axis + 1), *range(axis + 2, len(shape)), axis + 1])


@custom_operator(
    "(Tensor x, SymInt[] shape, Tensor weight, Tensor? bias, SymInt groups, SymInt[] windows, bool transposed)"
    " -> Tensor",
    of_given_shape,
)
@with_emitter
def _convolve(
    g: Emitter,
    x: Term,
    shape: list[Length],
    weight: Term,
    bias: Term | None,
    groups: Length,
    windows: Any,
    transposed: bool,
) -> Term:
    return (patches.convolve_transposed if transposed else patches.convolve)(
        g, x, weight, bias, groups, _decode(windows)
    )


def _windows(axes: int, kernel: Any, stride: Any, padding: Any, dilation: Any) -> list[Sliding]:
    fields = (per_axis(field, axes) for field in (kernel, stride, padding, padding, dilation))
    return [Sliding(*numbers) for numbers in zip(*fields, strict=True)]


def unfold(input: torch.Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Any:
    if input.dim() == 3:
        return unfold(input.unsqueeze(0), kernel_size, dilation, padding, stride).squeeze(0)
    windows: Any = _windows(2, kernel_size, stride, padding, dilation)
    rows = input.shape[1] * windows[0].kernel * windows[1].kernel
    return _unfold(input, [input.shape[0], rows, math.prod(map(_count, input.shape[2:], windows))], _encode(windows))


def fold(
    input: torch.Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    if input.dim() == 2:
        return fold(input.unsqueeze(0), output_size, kernel_size, dilation, padding, stride).squeeze(0)
    windows: Any = _windows(2, kernel_size, stride, padding, dilation)
    channels = input.shape[1] // (windows[0].kernel * windows[1].kernel)
    return _fold(input, [input.shape[0], channels, *per_axis(output_size, 2)], _encode(windows))


def frames(input: torch.Tensor, dimension: int, size: Any, step: Any) -> Any:
    size, step = number(size), number(step)
    if input.dim() == 0 or is_fixed(input.shape[dimension], size, step):
        return NotImplemented
    shape = [*input.shape, size]
    axis = dimension % input.dim()
    shape[axis] = (shape[axis] - size) // step + 1
    return _frames(input, shape, axis, step)


def convolution(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Any:
    axes = weight.dim() - 2
    windows: Any = _windows(axes, weight.shape[2:], stride, 0 if isinstance(padding, str) else padding, dilation)
    if padding == "same":
        windows = [Sliding(w.kernel, 1, (w.reach - 1) // 2, w.reach // 2, w.dilation) for w in windows]
    shape = [weight.shape[0], *map(_count, input.shape[-axes:], windows)]
    return _convolve_if_dynamic(input, shape, weight, bias, number(groups), windows, False)


def transposed_convolution(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Any:
    axes, groups = weight.dim() - 2, number(groups)
    pairs = zip(
        _windows(axes, weight.shape[2:], stride, padding, dilation), per_axis(output_padding, axes), strict=True
    )
    windows: Any = [Sliding(w.kernel, w.stride, w.before, w.after - extra, w.dilation) for w, extra in pairs]
    image = [window.covered(count) for window, count in zip(windows, input.shape[-axes:], strict=True)]
    return _convolve_if_dynamic(input, [weight.shape[1] * groups, *image], weight, bias, groups, windows, True)


def _convolve_if_dynamic(
    x: torch.Tensor, shape: list[Any], weight: torch.Tensor, bias: Any, groups: Any, windows: Any, transposed: bool
) -> Any:
    numbers = _encode(windows)
    # ONNX also wants a transposed convolution's output padding to be below its stride.
    if is_fixed(groups, *map(number, weight.shape), *numbers) and all(w.before - w.after < w.stride for w in windows):
        return NotImplemented
    if x.dim() < weight.dim():
        return _convolve(x.unsqueeze(0), [1, *shape], weight, bias, groups, numbers, transposed).squeeze(0)
    return _convolve(x, [x.shape[0], *shape], weight, bias, groups, numbers, transposed)


PATCHES = Lowering(
    "patches",
    """Keeps the sizes of `unfold`, `fold` and `Tensor.unfold` dynamic.

The exporter takes only constant kernels and batched inputs, and compares sizes while tracing. Unfolding becomes a
Gather for each axis. Folding, which TensorRT lacks, has each pixel gather and sum the elements that fall on it.""",
    calls={
        F.unfold: when_exporting(unfold),
        F.fold: when_exporting(fold),
        torch.Tensor.unfold: when_exporting(frames),
    },
    translations=translations(_unfold, _fold, _frames),
)

DYNAMIC_CONVOLUTION = Lowering(
    "dynamic-convolution",
    """Writes a convolution whose groups, kernel shape or padding follow a dynamic size as a matrix product.

Trackers and style-modulated generators fold the batch into the groups, and ONNX holds `group` as an attribute. The
input is unfolded into patches, which one batched MatMul multiplies by each group's filters. A kernel that is computed
but has a fixed shape stays a Conv.""",
    calls={
        **dict.fromkeys((F.conv1d, F.conv2d, F.conv3d), when_exporting(convolution)),
        **dict.fromkeys(
            (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d), when_exporting(transposed_convolution)
        ),
    },
    translations=translations(_convolve),
)

DEFORM_CONV = Lowering(
    "torchscript-deform-conv",
    """Exports torchvision's `deform_conv2d` from a TorchScript model as DeformConv, which takes opset 19 or later.""",
    symbolics={"torchvision::deform_conv2d": deform_conv2d},
)
