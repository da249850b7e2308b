from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from ...rule import Builder, Decline, Node, Replacement, Size, Value, rule
from ..blocks import any_true, full

_SAMPLED_AT_ONCE = 2
"""The largest sampling ratio whose samples are all held at one time."""


@dataclass(frozen=True)
class _Axis:
    """One direction of every box, in pixels of the feature map. Tensors are [boxes, 1]."""

    start: Value
    bin: Value
    bins: int
    length: Size

    def neighbours(self, op: Builder, steps: Value) -> list[tuple[Value, Value]]:
        """The two pixels, and their weights, of the samples that lie `steps` bins into each box."""
        place = op.Add(self.start, op.Mul(steps, self.bin))
        inside = op.And(op.GreaterOrEqual(place, -1.0), op.LessOrEqual(place, self.length))
        place = op.Where(inside, op.Min(op.Max(place, 0.0), self.length - 1), 0.0)
        floor = op.Floor(place)
        low, share = op.cast(floor, np.int64), op.Sub(place, floor)
        return [(low, op.Where(inside, op.Sub(1.0, share), 0.0)), (op.Min(op.Add(low, 1), self.length - 1), share)]


@dataclass(frozen=True)
class _Sampler:
    pixels: Value
    """[images * height * width, channels]"""
    first_row: Value
    down: _Axis
    across: _Axis

    def sample(self, op: Builder, down: Value, across: Value) -> Value:
        """[boxes, down, across, channels]"""
        corners = []
        for (y, y_weight), (x, x_weight) in product(self.down.neighbours(op, down), self.across.neighbours(op, across)):
            rows = op.Add(
                op.Unsqueeze(op.Add(self.first_row, op.Mul(y, self.across.length)), [2]), op.Unsqueeze(x, [1])
            )
            weights = op.Mul(op.Unsqueeze(y_weight, [2, 3]), op.Unsqueeze(x_weight, [1, 3]))
            corners.append(op.Mul(op.Gather(self.pixels, rows), op.cast(weights, self.pixels.dtype)))
        return reduce(op.Add, corners)


@rule("RoiAlign", only_if_rejected=True)
def roi_align(node: Node, op: Builder) -> Replacement:
    """RoIAlign with no plugin, with fixed or adaptive sampling.

    Each sample is four Gathers from the pixels. Adaptive sampling takes as many samples as each box needs, so it is a
    Loop that adds one sample to every bin on each pass: exact for boxes of any size, in the memory of the result.

        RoiAlign(x, boxes, images)  ->  Gather, Mul, Add, ReduceMean
    """
    if node.attrs.get("mode", "avg") != "avg":
        raise Decline("runtimes disagree on what the max mode computes", help="use average pooling in RoIAlign")
    x, _, images = node.inputs
    batch, channels, height, width = x.shape
    sampler = _Sampler(
        op.reshape(op.Transpose(x, perm=[0, 2, 3, 1]), [batch * height * width, channels]),
        op.Unsqueeze(op.Mul(images, height * width), [1]),
        _axis(op, node, 1, node.attrs.get("output_height", 1), height),
        _axis(op, node, 0, node.attrs.get("output_width", 1), width),
    )
    ratio = node.attrs.get("sampling_ratio", 0)
    pool = _all_at_once if 0 < ratio <= _SAMPLED_AT_ONCE else _one_at_a_time
    return op.Transpose(pool(op, sampler, ratio), perm=[0, 3, 1, 2])


def has_samples(op: Builder, node: Node) -> Value:
    """[boxes, 1]: whether adaptive sampling takes any."""
    height, width = (_axis(op, node, column, 1, 1).bin for column in (1, 0))
    return op.And(op.Greater(height, 0.0), op.Greater(width, 0.0))


def _axis(op: Builder, node: Node, column: int, bins: int, length: Size) -> _Axis:
    aligned = node.attrs.get("coordinate_transformation_mode", "half_pixel") == "half_pixel"
    boxes = op.Mul(op.cast(node.inputs[1], np.float32), float(node.attrs.get("spatial_scale", 1.0)))
    boxes = op.Sub(boxes, 0.5) if aligned else boxes
    start, end = (op.slice(boxes, 1, side, side + 1) for side in (column, column + 2))
    extent = op.Sub(end, start)
    return _Axis(start, op.Div(extent if aligned else op.Max(extent, 1.0), float(bins)), bins, length)


def _all_at_once(op: Builder, sampler: _Sampler, ratio: int) -> Value:
    down, across = sampler.down.bins, sampler.across.bins
    steps = (op.constant((np.arange(bins * ratio) + 0.5) / ratio, np.float32) for bins in (down, across))
    samples = sampler.sample(op, *steps)
    grouped = op.reshape(samples, [samples.shape[0], down, ratio, across, ratio, samples.shape[3]])
    return op.ReduceMean(grouped, [2, 4], keepdims=0)


def _one_at_a_time(op: Builder, sampler: _Sampler, ratio: int) -> Value:
    def grid(axis: _Axis) -> Value:
        if ratio > 0:
            return full(op, axis.bin.shape, ratio, np.int64)
        return op.cast(op.Where(op.Greater(axis.bin, 0.0), op.Ceil(axis.bin), 0.0), np.int64)

    rows, columns = grid(sampler.down), grid(sampler.across)
    needed = op.Unsqueeze(op.Mul(rows, columns), [2, 3])
    rows, columns = op.Max(rows, 1), op.Max(columns, 1)

    def add_sample(op: Builder, _: Value, total: Value, done: Value) -> tuple[Value, list[Value], list[Value]]:
        def steps(axis: _Axis, nth: Value, count: Value) -> Value:
            within = op.Div(op.Add(op.cast(nth, np.float32), 0.5), op.cast(count, np.float32))
            return op.Add(within, np.arange(axis.bins, dtype=np.float32))

        down = steps(sampler.down, op.Div(done, columns), rows)
        sample = sampler.sample(op, down, steps(sampler.across, op.Mod(done, columns), columns))
        total, done = op.Where(op.Less(done, needed), op.Add(total, sample), total), op.Add(done, 1)
        return any_true(op, op.Less(done, needed)), [total, done], []

    shape = [needed.shape[0], sampler.down.bins, sampler.across.bins, sampler.pixels.shape[1]]
    total = op.loop(None, op.constant(True), [full(op, shape, 0, sampler.pixels.dtype), op.constant(0)], add_sample)[0]
    return op.Div(total, op.cast(op.Max(needed, 1), total.dtype))
