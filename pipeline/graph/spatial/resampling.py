"""Resizing one axis by reading each output's neighbours from the input."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .emitter import Emitter, Length, Term


@dataclass(frozen=True)
class Filter:
    name: str
    """linear, cubic or lanczos."""
    coefficient: float = -0.75
    """The cubic's slope at a distance of one."""

    @property
    def radius(self) -> int:
        return {"linear": 1, "cubic": 2, "lanczos": 3}[self.name]

    def weights(self, g: Emitter, distance: Term) -> Term:
        if self.name == "linear":
            return g.Relu(1.0 - distance)
        if self.name == "cubic":
            a = self.coefficient
            near = (distance * (a + 2.0) - (a + 3.0)) * distance * distance + 1.0
            far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a
        else:
            angle = g.Max(distance, 1e-6) * math.pi
            near = far = g.Sin(angle) * g.Sin(angle / 3.0) * 3.0 / (angle * angle)
        return g.Where(distance < 1.0, near, g.Where(distance < float(self.radius), far, 0.0))


@dataclass(frozen=True)
class Stretch:
    """Widens the filter when shrinking, against aliasing."""

    step: Term
    """Input pixels for each output pixel."""
    most: tuple[Length, Length]
    """A fraction that is at least `step`. In whole numbers, TensorRT can work out how many pixels are read."""


def pick(g: Emitter, x: Term, axis: int, sources: Term) -> Term:
    """Nearest-neighbour resizing, from coordinates that are rounded already."""
    return g.Gather(x, g.clamp(g.whole(sources), g.length(x, axis)), axis=axis)


def interpolate(
    g: Emitter,
    x: Term,
    axis: int,
    sources: Term,
    kernel: Filter,
    stretch: Stretch | None = None,
    exclude_outside: bool = False,
) -> Term:
    """Filters `x` at these float32 coordinates. Pixels outside repeat the edge, unless they are excluded."""
    length, centres = g.length(x, axis), g.column(sources)
    if stretch is None:
        positions = g.whole(g.Floor(centres)) + list(range(1 - kernel.radius, 1 + kernel.radius))
        weights = kernel.weights(g, g.Abs(g.real(positions) - centres))
    else:
        width, (over, under) = g.Max(stretch.step, 1.0), stretch.most
        count = (2 * kernel.radius * g.maximum(over, under) + under - 1) // under + 1
        positions = g.whole(g.Ceil(centres - width * float(kernel.radius))) + g.steps(count)
        weights = kernel.weights(g, g.Abs(g.real(positions) - centres) / width)
    if exclude_outside:
        weights = g.Where((positions >= 0) & (positions < length), weights, 0.0)
    if exclude_outside or stretch is not None:
        weights = weights / g.ReduceSum(weights, [1], keepdims=1)
    neighbours = g.Gather(x, g.clamp(positions, length), axis=axis)
    return g.ReduceSum(neighbours * g.CastLike(g.along(weights, axis), x), [axis], keepdims=0)


def affine_grid(g: Emitter, theta: Term, image: list[Length], align_corners: bool) -> Term:
    """[n, axes, axes + 1] → [n, *image, axes], as a sum of one broadcast term for each axis."""
    axes = len(image)
    matrix = g.Unsqueeze(theta, list(range(1, axes + 1)))
    grid = g.Gather(matrix, axes, axis=-1)
    for index, length in enumerate(reversed(image)):
        span = g.maximum(length - 1, 1) if align_corners else length
        coordinates = g.real(g.steps(length) * 2 + (1 - length)) / g.real(span)
        grid = grid + g.Gather(matrix, index, axis=-1) * g.CastLike(g.along(coordinates, -2 - index), theta)
    return grid
