"""Our own operators: what needs a loop, exact integers, or an ONNX operator's own options."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from ..custom_operators import custom_operator
from ..onnx_script import Value, arange, op, repeat, size

TILE = 128
"""Keypoint heat maps are resized this many pixels square at a time."""
_POWERS = 1 << np.arange(32, dtype=np.int64)


def _constant(value: Any, dtype: Any = np.int64) -> Value:
    return op.Constant(value=ir.tensor(np.array(value, dtype)))


def _count(mask: Value) -> Value:
    return op.ReduceSum(op.Cast(mask, to=ir.DataType.INT64), keepdims=0)


@custom_operator(
    "(Tensor rows, Tensor values, bool inclusive) -> Tensor",
    lambda rows, values, inclusive: values.new_empty(values.shape, dtype=torch.int64),
)
def count_below(rows: Value, values: Value, inclusive: bool) -> Value:
    """How many elements of each sorted row lie below each value. Both are matrices with as many rows.

    It adds each power of two to the count, from the largest down, where the boundary there is still below.
    """
    length, powers = size(rows, 1), _constant(_POWERS)
    bits = length.bit_length() if isinstance(length, int) else _count(op.LessOrEqual(powers, length))
    last_bit = _constant(bits - 1) if isinstance(bits, int) else bits - 1

    def step(done: Value, found: Value) -> list[Value]:
        further = found + op.Gather(powers, last_bit - done)
        boundary = op.GatherElements(rows, op.Min(further, length) - 1, axis=1)
        above = op.Greater(boundary, values) if inclusive else op.GreaterOrEqual(boundary, values)
        return [op.Where(op.Or(above, op.Greater(further, length)), found, further)]

    return repeat(bits, step, op.Expand(_constant(0), op.Shape(values)))[0]


def _power_of_two_within(x: Value) -> Value:
    """The largest power of two that is at most x, or 0."""
    return op.Gather(_constant([*_POWERS[::-1], 0]), _count(op.Greater(_constant(_POWERS), x)))


def _scaled_size(side: Value, numerator: Value, denominator: Value, largest: Value) -> Value:
    """Python's `int(side * (numerator / denominator))`, in integers, since TensorRT has no float64.

    It is the exact quotient, except where that is whole and the ratio was rounded down so far that the product lands
    on the float below. The ratio lies in [2**e, 2**(e+1)), so rounding drops `lost / denominator` units of 2**(e-52);
    the floats below the quotient are `spacing` * 2**-52 apart. Sizes up to 2**15 keep every term within int64.
    """
    one, two, shift = _constant(1), _constant(2), _constant(1 << 16)

    def reduced(x: Value) -> Value:
        return op.Sub(x, op.Mul(op.Div(x, denominator), denominator))

    product = op.Mul(side, numerator)
    quotient = op.Div(product, denominator)
    binade = _power_of_two_within(op.Div(op.Mul(numerator, shift), denominator))  # 2**(e+16)
    lost = reduced(op.Mul(numerator, reduced(_constant(1 << 36))))
    lost = reduced(op.Mul(lost, op.Div(_constant(1 << 32), op.Max(binade, one))))
    spacing = op.Max(_power_of_two_within(op.Sub(quotient, one)), one)
    shortfall = op.Mul(op.Mul(op.Mul(side, lost), binade), two)
    falls = op.And(
        op.And(op.Less(reduced(product), one), op.Less(op.Mul(lost, two), denominator)),
        op.Greater(shortfall, op.Mul(op.Mul(spacing, denominator), shift)),
    )
    # The clamp shows the result's range. Picked by Gather, it is a plain size to the rules, and not a long formula.
    choices = op.Min(op.Max(op.Sub(quotient, _constant([0, 1])), one), largest)
    return op.Gather(choices, op.Cast(falls, to=ir.DataType.INT64))


@custom_operator(
    "(Tensor image, SymInt min_size, SymInt max_size) -> (Tensor, Tensor)",
    lambda image, *_: (image.new_empty((), dtype=torch.int64), image.new_empty((), dtype=torch.int64)),
)
def resized_size(image: Value, min_size: int, max_size: int) -> list[Value]:
    """Height and width with the shorter side at `min_size`, unless the longer would pass `max_size`."""
    height, width = (op.Gather(op.Shape(image), _constant(axis)) for axis in (-2, -1))
    short, long = op.Min(height, width), op.Max(height, width)
    low, high = _constant(min_size), _constant(max_size)
    limited = op.Greater(op.Mul(low, long), op.Mul(high, short))
    ratio = op.Where(limited, high, low), op.Where(limited, long, short)
    return [_scaled_size(side, *ratio, high) for side in (height, width)]


def _cubic_weights(pixels: Value, resized: Value, length: int) -> Value:
    """[pixels, length + 4]: the weights of PyTorch's bicubic resize, over an axis with two pixels added at each end."""
    scale = _constant(length, np.float32) / op.Cast(resized, to=ir.DataType.FLOAT)
    place = scale * (op.Cast(pixels, to=ir.DataType.FLOAT) + 0.5) - 0.5
    distance = op.Abs(op.Unsqueeze(place, [1]) - _constant(np.arange(-2, length + 2), np.float32))
    near = (distance * 1.25 - 2.25) * distance * distance + 1.0
    far = ((distance * -0.75 + 3.75) * distance - 6.0) * distance + 3.0
    return op.Where(op.LessOrEqual(distance, 1.0), near, op.Where(op.Less(distance, 2.0), far, 0.0))


@custom_operator(
    "(Tensor maps, Tensor heights, Tensor widths) -> (Tensor, Tensor)",
    lambda maps, heights, widths: (maps.new_empty(maps.shape[:2]), heights.new_empty(maps.shape[:2])),
)
def heatmap_peaks(maps: Value, heights: Value, widths: Value) -> tuple[Value, ...]:
    """The largest value of each bicubically resized map, and its flat position. One step does one tile of one box."""
    down, across = (op.Div(sizes + (TILE - 1), TILE) for sizes in (heights, widths))
    bounds = op.CumSum(op.Concat(_constant([0]), down * across, axis=0), _constant(0))
    starts, boxes = op.Slice(bounds, [0], [-1], [0]), op.Unsqueeze(arange(op.Size(heights)), [1])
    padded, offsets = op.Pad(maps, [0, 0, 2, 2, 0, 0, 2, 2], mode="edge"), _constant(np.arange(TILE))

    def step(tile: Value, best: Value, where: Value) -> list[Value]:
        box = _count(op.LessOrEqual(starts, tile)) - 1
        height, width, columns, first = (op.Gather(each, box) for each in (heights, widths, across, starts))
        # Pixels past the edge repeat the last one, so they can win only with its position.
        ys = op.Min(op.Div(tile - first, columns) * TILE + offsets, height - 1)
        xs = op.Min(op.Mod(tile - first, columns) * TILE + offsets, width - 1)
        wide = op.MatMul(op.Gather(padded, box), op.Transpose(_cubic_weights(xs, width, maps.shape[3]), perm=[1, 0]))
        resized = op.Flatten(op.MatMul(_cubic_weights(ys, height, maps.shape[2]), wide), axis=1)
        peak = op.ReduceMax(resized, [1], keepdims=0)
        positions = op.Reshape(op.Unsqueeze(ys, [1]) * width + xs, [-1])
        position = op.Gather(positions, op.ArgMax(resized, axis=1, keepdims=0))
        better = op.Or(op.Greater(peak, best), op.And(op.Equal(peak, best), op.Less(position, where)))
        wins = op.And(better, op.Equal(boxes, box))
        return [op.Where(wins, peak, best), op.Where(wins, position, where)]

    start = (op.Expand(value, op.Shape(maps, end=2)) for value in (_constant(-np.inf, np.float32), _constant(0)))
    return tuple(repeat(op.Gather(bounds, _constant(-1)), step, *start))


def _kept_like(boxes: torch.Tensor, scores: torch.Tensor, threshold: float, limit: int | None) -> torch.Tensor:
    return scores.new_empty(torch.library.get_ctx().new_dynamic_size(max=limit), dtype=torch.int64)


@custom_operator("(Tensor boxes, Tensor scores, float threshold, SymInt? limit) -> Tensor", _kept_like)
def suppress(boxes: Value, scores: Value, threshold: float, limit: int | None) -> Value:
    """The indices that NMS keeps. With a limit: at most that many, and none whose score is -inf."""
    # torchvision compares a float32 overlap with a float64 threshold.
    rounded = np.float32(threshold)
    rounded = np.nextafter(rounded, np.float32(0)) if float(rounded) > threshold else rounded
    limits = [_constant([np.iinfo(np.int64).max if limit is None else limit]), _constant([rounded], np.float32)]
    if limit is not None:
        limits.append(_constant([np.finfo(np.float32).min], np.float32))
    selected = op.NonMaxSuppression(op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1]), *limits)
    return op.Gather(selected, _constant(2), axis=1)
