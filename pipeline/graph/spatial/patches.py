"""Cutting an image into patches, adding them back up, and convolutions made of the two."""

from __future__ import annotations

from collections.abc import Sequence

from .emitter import Emitter, Length, Term, product
from .windows import Sliding


def unfold(g: Emitter, x: Term, windows: Sequence[Sliding]) -> tuple[Term, list[Length]]:
    """[n, c, *image] → [n, c × kernel, patches], and the number of patches along each axis."""
    axes = len(windows)
    batch, channels, *image = (g.length(x, axis) for axis in range(axes + 2))
    counts = [window.count(g, length) for window, length in zip(windows, image, strict=True)]
    if any(pad != 0 for window in windows for pad in (window.before, window.after)):
        x = g.Pad(x, [0, 0, *(window.before for window in windows), 0, 0, *(window.after for window in windows)])
    for index, (window, length) in enumerate(zip(windows, image, strict=True)):
        x = g.Gather(x, window.positions(g, length) + window.before, axis=index - axes)
    x = g.Transpose(x, perm=[0, 1, *range(3, 2 * axes + 2, 2), *range(2, 2 * axes + 2, 2)])
    return g.reshape(x, [batch, channels * product(window.kernel for window in windows), product(counts)]), counts


def fold(g: Emitter, x: Term, image: Sequence[Length], windows: Sequence[Sliding], counts: Sequence[Length]) -> Term:
    """[n, c × kernel, patches] → [n, c, *image]: each pixel gathers the elements that fall on it, and sums them."""
    axes = len(windows)
    kernels = [window.kernel for window in windows]
    leading = [g.length(x, 0), g.length(x, 1) // product(kernels)]
    x = g.reshape(x, [*leading, *kernels, *counts])
    x = g.Transpose(x, perm=[0, 1, *(2 + index + side for index in range(axes) for side in (0, axes))])
    x = g.reshape(x, [*leading, *(kernel * count for kernel, count in zip(kernels, counts, strict=True))])
    for axis in range(-axes, 0):
        sources, real = _sources(g, image[axis], windows[axis], counts[axis])
        values = g.Where(g.along(real, axis), g.Gather(x, sources, axis=axis), g.CastLike(0.0, x))
        x = g.ReduceSum(values, [axis], keepdims=0)
    return x


def _sources(g: Emitter, length: Length, window: Sliding, count: Length) -> tuple[Term, Term]:
    """[pixel, candidate]: indices into an axis of kernel × patches, and which of them land on the pixel."""
    pixels = g.column(g.steps(length) + window.before)
    if window.dilation == 1:
        patches = pixels // window.stride - g.steps((window.kernel + window.stride - 1) // window.stride)
        offsets = pixels - patches * window.stride
        lands = offsets < window.kernel
    else:
        offsets = g.steps(window.kernel)
        starts = pixels - offsets * window.dilation
        patches = starts // window.stride
        lands = g.Equal(patches * window.stride, starts)
    lands = lands & (patches >= 0) & (patches < count)
    return g.Where(lands, offsets * count + patches, 0), lands


def convolve(g: Emitter, x: Term, weight: Term, bias: Term | None, groups: Length, windows: Sequence[Sliding]) -> Term:
    """A convolution whose groups and kernel may have any size: one matrix product for each group."""
    columns, counts = unfold(g, x, windows)
    batch, filters = g.length(x, 0), g.length(weight, 0)
    depth = product([g.length(weight, 1), *(window.kernel for window in windows)])
    columns = g.reshape(columns, [batch, groups, depth, product(counts)])
    result = g.MatMul(g.reshape(weight, [groups, filters // groups, depth]), columns)
    return _add_bias(g, g.reshape(result, [batch, filters, *counts]), bias, len(windows))


def convolve_transposed(
    g: Emitter, x: Term, weight: Term, bias: Term | None, groups: Length, windows: Sequence[Sliding]
) -> Term:
    """The same for a transposed convolution. Output padding is taken off each window's `after`."""
    batch, channels, *counts = (g.length(x, axis) for axis in range(len(windows) + 2))
    depth = product([g.length(weight, 1), *(window.kernel for window in windows)])
    matrix = g.Transpose(g.reshape(weight, [groups, channels // groups, depth]), perm=[0, 2, 1])
    columns = g.MatMul(matrix, g.reshape(x, [batch, groups, channels // groups, product(counts)]))
    image = [window.covered(count) for window, count in zip(windows, counts, strict=True)]
    result = fold(g, g.reshape(columns, [batch, groups * depth, product(counts)]), image, windows, counts)
    return _add_bias(g, result, bias, len(windows))


def _add_bias(g: Emitter, x: Term, bias: Term | None, axes: int) -> Term:
    return x if bias is None else x + g.along(bias, -axes - 1)
