"""Deformable convolution with no plugin."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ...rule import Builder, Decline, Node, Replacement, Value, rule


@rule("DeformConv", only_if_rejected=True)
def deform_conv(node: Node, op: Builder) -> Replacement:
    """Writes DeformConv as GridSample and 1×1 convolutions.

    TensorRT-RTX has no deformable convolution, and classic TensorRT only a plugin. One row of the kernel is sampled at
    a time, scaled by its mask and convolved, and the rows are summed. A 3×3 kernel thus holds three copies of the
    input at once, where unfolding holds nine. Groups, offset groups, strides and dilations may be anything.

        DeformConv(x, w, offset, b, mask)   →   b + Σ Conv(GridSample(x, grid + offset[row]) × mask[row], w[row])
    """
    x, weight, offset = node.inputs[:3]
    filters, depth, *kernel = (size for size in weight.shape if isinstance(size, int))
    if len(kernel) != x.rank - 2:
        raise Decline("its kernel has a dynamic shape")
    axes, width, rows = len(kernel), kernel[-1], math.prod(kernel[:-1])
    groups, offset_groups = node.attrs.get("group", 1), node.attrs.get("offset_group", 1)
    batch, outputs = x.shape[0], offset.shape[2:]
    planes = batch * offset_groups
    image = op.reshape(x, [planes, depth * groups // offset_groups, *x.shape[2:]])
    offsets = op.reshape(op.cast(offset, np.float32), [planes, rows, width, axes, *outputs])
    mask = node.input(4)
    masks = mask and op.reshape(mask, [planes, rows, width * outputs[0], *outputs[1:]])
    weights = op.reshape(weight, [filters, depth, rows, width])
    total = None
    for row, leading in enumerate(itertools.product(*map(range, kernel[:-1]))):
        points = [(*leading, column) for column in range(width)]
        grid = _grid(node, op, op.Gather(offsets, row, axis=1), points)
        samples = op.GridSample(image, op.cast(grid, x.dtype), align_corners=0)
        if masks:
            samples = op.Mul(samples, op.slice(masks, 1, row, row + 1))
        samples = op.reshape(samples, [batch, depth * groups * width, *outputs])
        row_weights = op.reshape(op.Gather(weights, row, axis=2), [filters, depth * width, *[1] * axes])
        part = op.Conv(samples, row_weights, None if total else node.input(3), group=groups, kernel_shape=[1] * axes)
        total = op.Add(total, part) if total else part
    return total


def _grid(node: Node, op: Builder, offsets: Value, points: list[tuple[int, ...]]) -> Value:
    """[plane, point, axis, *outputs] offsets in pixels → a grid, with the kernel's points along its first axis."""
    planes, _, _, *outputs = offsets.shape
    axes, coordinates = len(outputs), []
    for axis, count in enumerate(outputs):
        stride, dilation = (node.attrs.get(name, [1] * axes)[axis] for name in ("strides", "dilations"))
        before = node.attrs.get("pads", [0] * axes)[axis]
        starts = op.reshape(op.Range(0, count * stride, stride), [count, *[1] * (axes - 1 - axis)])
        shifts = np.array([p[axis] * dilation - before + 0.5 for p in points], np.float32).reshape(-1, *[1] * axes)
        centres = op.Add(op.Gather(offsets, axis, axis=2), op.Add(op.cast(starts, np.float32), shifts))
        scale = op.Div(2.0, op.cast(op.size(node.inputs[0].shape[2 + axis]), np.float32))
        coordinates.append(op.Unsqueeze(op.Sub(op.Mul(centres, scale), 1.0), [-1]))
    grid = op.Concat(*reversed(coordinates), axis=-1)
    return op.reshape(grid, [planes, len(points) * outputs[0], *outputs[1:], axes])
