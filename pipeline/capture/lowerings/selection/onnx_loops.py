# mypy: ignore-errors
"""ONNX for the operators whose number of steps is known only at run time.

`@script` functions are compiled to ONNX and never run as Python. Their loops are `while` loops with a counter of their
own, since TensorRT gives a loop either a trip count or a condition.
"""

import numpy as np
from onnxscript import BOOL, FLOAT, INT64, script
from onnxscript import opset18 as op


@script(default_opset=op)
def _bisect_step(rows, values, found: INT64, step: INT64, length: INT64, inclusive: BOOL) -> INT64:
    further = found + step
    boundary = op.GatherElements(rows, op.Min(further, length) - 1, axis=1)
    above = op.Or(op.Greater(boundary, values), op.And(op.Equal(boundary, values), op.Not(inclusive)))
    return op.Where(op.Or(above, further > length), found, further)


@script(default_opset=op)
def _bisect_loop(rows, values, found: INT64, step: INT64, length: INT64, inclusive: BOOL) -> INT64:
    more = step > 0
    while more:
        found = _bisect_step(rows, values, found, step, length, inclusive)
        step = step / 2
        more = step > 0
    return found


def _constant(value, dtype=np.int64):
    import onnx_ir as ir

    return op.Constant(value=ir.tensor(np.array(value, dtype)))


def bisect(rows, values, inclusive: bool):
    """Adds each power of two to the count, from the largest down, where the boundary there is still below."""
    found, side = op.Expand(_constant(0), op.Shape(values)), _constant(inclusive, bool)
    if isinstance(length := rows.shape[1], int):
        for bit in reversed(range(length.bit_length())):
            found = _bisect_step(rows, values, found, _constant(1 << bit), _constant(length), side)
        return found
    length = op.Squeeze(op.Shape(rows, start=1))
    return _bisect_loop(rows, values, found, _power_of_two_within(length), length, side)


def _power_of_two_within(x):
    """The largest power of two that is at most x, or 0."""
    powers = _constant(1 << np.arange(32))
    return op.ReduceMax(op.Where(op.Greater(powers, x), _constant(0), powers), keepdims=0)


def scaled_size(size, numerator, denominator):
    """Python's `int(size * (numerator / denominator))`, in integers, since TensorRT has no float64.

    It is the exact quotient, except where that is whole and the ratio was rounded down so far that the product lands
    on the float below. The ratio lies in [2**e, 2**(e+1)), so rounding drops `lost / denominator` units of 2**(e-52);
    the floats below the quotient are `spacing` * 2**-52 apart. Sizes up to 2**15 keep every term within int64.
    """
    one, two, shift = _constant(1), _constant(2), _constant(1 << 16)

    def reduced(x):
        return op.Sub(x, op.Mul(op.Div(x, denominator), denominator))

    product = op.Mul(size, numerator)
    quotient = op.Div(product, denominator)
    binade = _power_of_two_within(op.Div(op.Mul(numerator, shift), denominator))  # 2**(e+16)
    lost = reduced(op.Mul(numerator, reduced(_constant(1 << 36))))
    lost = reduced(op.Mul(lost, op.Div(_constant(1 << 32), op.Max(binade, one))))
    spacing = op.Max(_power_of_two_within(op.Sub(quotient, one)), one)
    shortfall = op.Mul(op.Mul(op.Mul(size, lost), binade), two)
    falls = op.And(
        op.And(op.Less(reduced(product), one), op.Less(op.Mul(lost, two), denominator)),
        op.Greater(shortfall, op.Mul(op.Mul(spacing, denominator), shift)),
    )
    return op.Where(falls, op.Sub(quotient, one), quotient)


def resized_size(image, min_size: int, max_size: int):
    """Height and width with the shorter side at `min_size`, unless the longer would pass `max_size`."""
    size = op.Shape(image, start=-2)
    height, width = op.Gather(size, _constant(0)), op.Gather(size, _constant(1))
    short, long = op.Min(height, width), op.Max(height, width)
    low, high = _constant(min_size), _constant(max_size)
    limited = op.Greater(op.Mul(low, long), op.Mul(high, short))
    ratio = op.Where(limited, high, low), op.Where(limited, long, short)
    # The clamp changes nothing. It shows TensorRT, and the rules, the range of the result.
    return [op.Min(op.Max(scaled_size(side, *ratio), _constant(1)), high) for side in (height, width)]


TILE = 128


@script(default_opset=op)
def _cubic_weights(pixels: INT64, size: INT64, length: FLOAT, taps: FLOAT) -> FLOAT:
    """[pixels, taps]: the weights of PyTorch's bicubic resize from `length` to `size`."""
    scale = length / op.Cast(size, to=1)
    distance = op.Abs(op.Unsqueeze(scale * (op.Cast(pixels, to=1) + 0.5) - 0.5, [1]) - taps)
    near = (1.25 * distance - 2.25) * distance * distance + 1.0
    far = ((3.75 - 0.75 * distance) * distance - 6.0) * distance + 3.0
    return op.Where(distance <= 1.0, near, op.Where(distance < 2.0, far, 0.0))


@script(default_opset=op)
def _peak_loop(maps, heights, widths, across, starts, total, tile, taps_y, taps_x, length_y, length_x, best, where):
    offsets = op.Range(0, tile, 1)
    regions = op.Unsqueeze(op.Range(0, op.Squeeze(op.Shape(heights)), 1), [1])
    item = total * 0
    more = item < total
    while more:
        region = op.ReduceSum(op.Cast(starts <= item, to=7), keepdims=0) - 1
        height = op.Gather(heights, region)
        width = op.Gather(widths, region)
        columns = op.Gather(across, region)
        nth = item - op.Gather(starts, region)
        # Pixels past the edge repeat the last one, so they can win only with its position.
        ys = op.Min(nth / columns * tile + offsets, height - 1)
        xs = op.Min((nth - nth / columns * columns) * tile + offsets, width - 1)
        rows = op.MatMul(
            op.Gather(maps, region), op.Transpose(_cubic_weights(xs, width, length_x, taps_x), perm=[1, 0])
        )
        resized = op.Flatten(op.MatMul(_cubic_weights(ys, height, length_y, taps_y), rows), axis=1)
        peak = op.ReduceMax(resized, [1], keepdims=0)
        positions = op.Reshape(op.Unsqueeze(ys, [1]) * width + xs, [-1])
        position = op.Gather(positions, op.ArgMax(resized, axis=1, keepdims=0))
        better = op.Or(peak > best, op.And(peak == best, position < where))
        wins = op.And(better, regions == region)
        best = op.Where(wins, peak, best)
        where = op.Where(wins, position, where)
        item = item + 1
        more = item < total
    return best, where


def heatmap_peaks(maps, heights, widths):
    """The largest value of each bicubically resized map, and its flat position, found one tile at a time."""
    tile, one, axis = _constant(TILE), _constant(1), _constant(0)
    down, across = (op.Div(op.Add(sizes, _constant(TILE - 1)), tile) for sizes in (heights, widths))
    bounds = op.CumSum(op.Concat(_constant([0]), op.Mul(down, across), axis=0), axis)
    starts, total = op.Slice(bounds, [0], [-1], [0]), op.Gather(bounds, op.Neg(one))
    padded = op.Pad(maps, [0, 0, 2, 2, 0, 0, 2, 2], mode="edge")
    taps = [_constant(np.arange(-2, length + 2), np.float32) for length in maps.shape[2:]]
    lengths = [_constant(length, np.float32) for length in maps.shape[2:]]
    best, where = (op.Expand(start, op.Shape(maps, end=2)) for start in (_constant(-np.inf, np.float32), axis))
    return _peak_loop(padded, heights, widths, across, starts, total, tile, *taps, *lengths, best, where)


def suppress(boxes, scores, threshold: float, limit: int | None):
    """NonMaxSuppression on one list of boxes. With a limit, a score of -inf marks a box that is not there."""
    # torchvision compares a float32 overlap with a float64 threshold.
    rounded = np.float32(threshold)
    rounded = np.nextafter(rounded, np.float32(0)) if float(rounded) > threshold else rounded
    limits = [_constant([np.iinfo(np.int64).max if limit is None else limit]), _constant([rounded], np.float32)]
    if limit is not None:
        limits.append(_constant([np.finfo(np.float32).min], np.float32))
    selected = op.NonMaxSuppression(op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1]), *limits)
    return op.Gather(selected, _constant(2), axis=1)
