"""Average and max pooling, one axis at a time where no native pool fits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from .emitter import Emitter, Length, Term, product
from .windows import Adaptive, Sliding

Window: TypeAlias = Sliding | Adaptive
WHOLE_AXIS = Adaptive(1)
MAX_NATIVE_WINDOW = 99_999
"""TensorRT's limit on the elements of a 2-D window."""


def max_pool(g: Emitter, x: Term, windows: Sequence[Window]) -> Term:
    """Pools the last axes of `x`, which has a batch and a channel axis before them."""
    whole, native, gathered = _sort_axes(windows)
    if whole:
        x = g.ReduceMax(x, whole, keepdims=1)
    if native:
        x = g.MaxPool(x, **_attributes(g, native))
    for axis, window in gathered:
        x = g.ReduceMax(g.Gather(x, _read_positions(g, x, axis, window), axis=axis), [axis], keepdims=0)
    return x


def max_pool_with_indices(g: Emitter, x: Term, windows: Sequence[Window]) -> tuple[Term, Term]:
    """Also gives the first largest element's index within the pooled axes, in row-major order."""
    indices: Term | None = None
    inner: Length = 1
    for axis in range(-1, -len(windows) - 1, -1):
        length = g.length(x, axis)
        positions = _read_positions(g, x, axis, windows[axis])
        candidates = g.Gather(x, positions, axis=axis)
        largest = g.ReduceMax(candidates, [axis], keepdims=1)
        # ArgMax would be a TopK, which TensorRT does not fuse.
        chosen = g.ReduceMin(g.Where(candidates < largest, length, g.along(positions, axis)), [axis], keepdims=0)
        indices = chosen if indices is None else chosen * inner + g.GatherElements(indices, chosen, axis=axis)
        x, inner = g.Squeeze(largest, [axis]), inner * length
    assert indices is not None
    return x, indices


def average_pool(
    g: Emitter, x: Term, windows: Sequence[Window], count_padding: bool, divisor: Length | None = None
) -> Term:
    """Pools the last axes of `x`, which has a batch and a channel axis before them."""
    whole, native, gathered = _sort_axes(windows)
    summed = divisor is not None
    terms: list[Length] = [g.length(x, axis) for axis in whole]
    if whole:
        x = g.ReduceMean(x, whole, keepdims=1)
    if native:
        x = _native_average(g, x, native, count_padding, summed)
        terms += [window.kernel for window in native]
    for axis, window in gathered:
        length = g.length(x, axis)
        positions, read = window.reads(g, length)
        values = g.Where(g.along(read, axis), g.Gather(x, g.clamp(positions, length), axis=axis), g.CastLike(0.0, x))
        # A mean that is scaled afterwards, since a sum can overflow in fp16.
        x = g.ReduceMean(values, [axis], keepdims=0)
        terms.append(g.length(positions, 1))
        if not summed:
            counted = positions < length + window.after if count_padding and isinstance(window, Sliding) else read
            x = x / g.CastLike(g.along(g.ReduceMean(g.real(counted), [1], keepdims=0), axis), x)
    return x if divisor is None else x * g.CastLike(g.real(product(terms)) / g.real(divisor), x)


def _sort_axes(windows: Sequence[Window]) -> tuple[list[int], list[Sliding], list[tuple[int, Window]]]:
    """The axes to reduce whole, the windows of one native pool (for every axis, or none), and the other axes."""
    axes = list(zip(range(-len(windows), 0), windows, strict=True))
    fixed = {axis: window for axis, window in axes if isinstance(window, Sliding) and _is_native(window)}
    if product(window.kernel for window in fixed.values()) > MAX_NATIVE_WINDOW or len(windows) > 3:
        fixed = {axis: window for axis, window in fixed.items() if window == Sliding(1)}
    native = [fixed.get(axis, Sliding(1)) for axis, _ in axes]
    return (
        [axis for axis, window in axes if window == WHOLE_AXIS],
        native if any(window != Sliding(1) for window in native) else [],
        [(axis, window) for axis, window in axes if axis not in fixed and window != WHOLE_AXIS],
    )


def _is_native(window: Sliding) -> bool:
    return all(isinstance(field, int) for field in vars(window).values()) and window.dilation == 1


def _attributes(g: Emitter, windows: Sequence[Sliding]) -> dict[str, Any]:
    return {
        "kernel_shape": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
        "pads": [*(window.before for window in windows), *(window.overhang(g) for window in windows)],
    }


def _native_average(g: Emitter, x: Term, windows: Sequence[Sliding], count_padding: bool, summed: bool) -> Term:
    attributes = _attributes(g, windows)
    declared = [*(window.before for window in windows), *(window.after for window in windows)]
    if summed or not count_padding or attributes["pads"] == declared:
        return g.AveragePool(x, count_include_pad=int(summed or count_padding), **attributes)
    # The declared padding counts towards the divisor, and what hangs over beyond it does not.
    if any(declared):
        x = g.Pad(x, [0, 0, *declared[: len(windows)], 0, 0, *declared[len(windows) :]])
    attributes["pads"] = [total - pad for total, pad in zip(attributes["pads"], declared, strict=True)]
    return g.AveragePool(x, count_include_pad=0, **attributes)


def _read_positions(g: Emitter, x: Term, axis: int, window: Window) -> Term:
    """[window, offset] indices, in which one that lies outside repeats the window's first element."""
    length = g.length(x, axis)
    positions, read = window.reads(g, length)
    first = g.ReduceMin(g.Where(read, positions, length - 1), [1], keepdims=1)
    return g.Where(read, positions, first)


def max_unpool(g: Emitter, x: Term, indices: Term, leading: Sequence[Length], sizes: Sequence[Length]) -> Term:
    """Puts each element at its index within the last axes, which have these sizes, among zeros."""
    flat = [*leading, product(g.length(x, axis) for axis in range(-len(sizes), 0))]
    zeros = g.Expand(g.CastLike(0.0, x), [*leading, product(sizes)])
    return g.reshape(
        g.ScatterElements(zeros, g.reshape(indices, flat), g.reshape(x, flat), axis=-1), [*leading, *sizes]
    )
