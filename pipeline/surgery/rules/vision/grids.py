"""Sampling grids, and sampling at them."""

from __future__ import annotations

import itertools
from functools import reduce

import numpy as np

from ....graph.spatial import resampling
from ....graph.spatial.emitter import Emitter, Length, Term
from ...rule import Builder, Node, Replacement, rule
from .operands import as_length, as_value, emitter

Neighbour = tuple[Term, Term]
"""An index along one axis for every output, and its weight."""


@rule("AffineGrid", name="affine-grid-ranges")
def affine_grid(node: Node, op: Builder) -> Replacement:
    """Writes AffineGrid, which TensorRT lacks, as one Range for each axis times its column of the matrix.

    AffineGrid(θ, size)   →   θ[..., 0] × xs + θ[..., 1] × ys + θ[..., 2]
    """
    theta, size, g = node.inputs[0], node.inputs[1], emitter(op)
    if not isinstance(rank := size.shape[0], int):
        return None
    image: list[Length] = [g.Gather(g.term(size), axis, axis=0) for axis in range(2, rank)]
    return as_value(resampling.affine_grid(g, g.term(theta), image, bool(node.attrs.get("align_corners"))))


@rule("GridSample", only_if_rejected=True)
def grid_sample_mode(node: Node, op: Builder) -> Replacement:
    """Leaves GridSample's `linear` mode to the default, since TensorRT would take it for `nearest`.

    Opset 20 renamed `bilinear` to `linear`. The parser of classic TensorRT, up to 11.1 at least, knows only the old
    name, and falls back to nearest sampling with no message. Without the attribute, every runtime interpolates.

        GridSample<mode="linear">(x, grid)   →   GridSample(x, grid)
    """
    if node.attrs.get("mode") != "linear" or node.inputs[0].rank != 4:
        return None
    return op.GridSample(*node.inputs, **node.attrs | {"mode": None})


@rule("GridSample", only_if_rejected=True)
def grid_sample_taps(node: Node, op: Builder) -> Replacement:
    """Samples volumes, signals and bicubic images with one Gather for each neighbour.

    Classic TensorRT samples only images, and reads opset 20's `cubic` as `nearest`. Each of a point's neighbours (8 in
    a volume, 16 for bicubic) is gathered with all its channels, weighted and added. All padding modes are kept.

        GridSample(x, grid)   →   Σ weight × Gather(x, index)
    """
    x, grid = node.inputs
    if x.rank == 4 and node.attrs.get("mode") != "cubic":
        return None
    g = emitter(op)
    batch, channels, *image = (as_length(op, g, size) for size in x.shape)
    points = g.term(op.cast(grid, np.float32))
    by_axis = [_neighbours(node, g, g.Gather(points, len(image) - 1 - i, axis=-1), n) for i, n in enumerate(image)]
    rows = g.Reshape(g.Transpose(g.term(x), perm=[0, *range(2, x.rank), 1]), [-1, channels])
    parts = []
    for neighbour in itertools.product(*by_axis):
        index = g.along(g.steps(batch), -1 - len(image))
        for (position, _), length in zip(neighbour, image, strict=True):
            index = index * length + position
        weight = reduce(Term.__mul__, (weight for _, weight in neighbour))
        parts.append(g.Gather(rows, index, axis=0) * g.column(g.term(op.cast(weight.value, x.dtype))))
    return as_value(g.Transpose(reduce(Term.__add__, parts), perm=[0, x.rank - 1, *range(1, x.rank - 1)]))


def _neighbours(node: Node, g: Emitter, normalised: Term, length: Length) -> list[Neighbour]:
    aligned, mode = node.attrs.get("align_corners", 0), node.attrs.get("mode", "linear").removeprefix("bi")
    centre = (
        (normalised + 1.0) / 2.0 * g.real(length - 1) if aligned else ((normalised + 1.0) * g.real(length) - 1.0) / 2.0
    )
    if mode == "nearest":
        return [_padded(node, g, g.whole(g.Round(centre)), g.real(1), length)]
    kernel, floor = resampling.Filter(mode), g.Floor(centre)
    first, fraction = g.whole(floor), centre - floor
    return [
        _padded(node, g, first + shift, kernel.weights(g, g.Abs(fraction - float(shift))), length)
        for shift in range(1 - kernel.radius, 1 + kernel.radius)
    ]


def _padded(node: Node, g: Emitter, position: Term, weight: Term, length: Length) -> Neighbour:
    padding = node.attrs.get("padding_mode", "zeros")
    if padding == "reflection":
        # The mirror runs through the edge pixel's centre when corners are aligned, and else along its outer side.
        repeats = 0 if node.attrs.get("align_corners") else 1
        period = g.maximum(2 * (length - 1 + repeats), 1)
        position = position % period
        return g.Min(position, (period - repeats) - position), weight
    if padding == "zeros":
        weight = g.Where((position >= 0) & (position < length), weight, 0.0)
    return g.clamp(position, length), weight
