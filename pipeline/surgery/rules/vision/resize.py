"""The forms of Resize that TensorRT rejects or maps differently."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ....graph.spatial import resampling
from ....graph.spatial.emitter import Emitter, Length, Term
from ...capabilities.vision import lists_some_sizes
from ...rule import Builder, Decline, Node, Replacement, Size, Value, rule
from .operands import as_length, as_value, emitter


@dataclass(frozen=True)
class _Axis:
    index: int
    """Negative."""
    length: Length
    size: Length
    scale: Term
    """Outputs for each input, in float32. It is not `size / length` where a scale was given and the size rounded."""


@rule("Resize", only_if_rejected=True)
def resize_sizes(node: Node, op: Builder) -> Replacement:
    """Gives a Resize of a dynamic shape the size of every axis. The parser would take -1 for those that are not listed.

    Resize<axes=[2, 3]>(x: [n, 3, h, w], sizes=[8, 8])   →   Resize(x, sizes=[n, 3, 8, 8])
    """
    if not lists_some_sizes(node) or node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    x = node.inputs[0]
    sizes: list[Size | Value] = list(x.shape)
    for position, axis in enumerate(_listed_axes(node)):
        sizes[axis] = op.slice(node.inputs[3], 0, position, position + 1)
    return op.Resize(x, None, None, sizes, **node.attrs | {"axes": None})


@rule("Resize", only_if_rejected=True)
def resize_by_fraction(node: Node, op: Builder) -> Replacement:
    """Keeps a Resize by 1/2, 1/4 and so on native, by first cutting off the rows that it never reads.

    ONNX maps coordinates by the scale, and TensorRT by the ratio of the sizes. For a height of 9 halved to 4 those
    differ, and the engine would be wrong with no message. Cut to a height of 8, they agree.

        Resize(x, scales=0.5)   →   Resize(Slice(x, :h // 2 × 2), sizes=h // 2)
    """
    x, scales, mode = node.inputs[0], node.input(2), node.attrs.get("mode", "nearest")
    mapping = node.attrs.get("coordinate_transformation_mode", "half_pixel")
    stays_inside = mode != "cubic" and mapping in ("half_pixel", "asymmetric") and not node.attrs.get("antialias")
    if scales is None or scales.const is None or not scales.const.size or not stays_inside or x.dtype.kind in "iub":
        return None
    factors = dict(zip(_listed_axes(node), map(float, scales.const), strict=True))
    fractions = {axis: round(1 / scale) for axis, scale in factors.items() if not scale.is_integer()}
    if not fractions or any(math.frexp(factors[axis])[0] != 0.5 for axis in fractions):
        return None
    sizes = [n // fractions[a] if a in fractions else n * int(factors.get(a, 1)) for a, n in enumerate(x.shape)]
    for axis, divisor in fractions.items():
        x = op.slice(x, axis, 0, sizes[axis] * divisor)
    return op.Resize(x, None, None, sizes, **node.attrs | {"axes": None})


@rule("Resize", only_if_rejected=True)
def resize_taps(node: Node, op: Builder) -> Replacement:
    """Resizes one axis at a time, by gathering each output's neighbours and summing them with their weights.

    This takes what TensorRT lacks: antialiasing, integer tensors, interpolation along outer axes and the rarer
    coordinate modes. It also takes scales that do not give a whole size, where TensorRT would map coordinates by the
    ratio of the sizes instead. The work is linear in the image, and sizes may be dynamic.

        Resize<antialias=1>(x)   →   ReduceSum(Gather(x, neighbours) × weights), for each axis
    """
    x, mode, g = node.inputs[0], node.attrs.get("mode", "nearest"), emitter(op)
    if node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Decline("it keeps the aspect ratio", "compute the output's size in the model")
    if mode != "nearest" and x.dtype.kind in "iub":
        raise Decline("runtimes round interpolated integers differently", "convert the tensor to float first")
    result = g.term(x)
    for axis in reversed(_changed_axes(node, op, g)):
        sources = _sources(node, g, axis)
        if mode == "nearest":
            result = resampling.pick(g, result, axis.index, _rounded(node, g, sources))
            continue
        kernel = resampling.Filter(mode, node.attrs.get("cubic_coeff_a", -0.75))
        stretch = (
            resampling.Stretch(1.0 / axis.scale, (axis.length, axis.size)) if node.attrs.get("antialias") else None
        )
        result = resampling.interpolate(
            g, result, axis.index, sources, kernel, stretch, node.attrs.get("exclude_outside", 0)
        )
    return as_value(result)


def _listed_axes(node: Node) -> list[int]:
    rank = node.inputs[0].rank
    return [axis % rank for axis in node.attrs.get("axes", range(rank))]


def _changed_axes(node: Node, op: Builder, g: Emitter) -> list[_Axis]:
    x, sizes, changed = node.inputs[0], node.input(3), []
    for position, axis in enumerate(_listed_axes(node)):
        length = as_length(op, g, x.shape[axis])
        if sizes is not None:
            if sizes.sizes is not None and op.equal(sizes.sizes[position], x.shape[axis]):
                continue
            size: Length = g.Gather(g.term(sizes), position, axis=0)
            scale = g.real(size) / g.real(length)
        else:
            scales = node.inputs[2]
            if scales.const is not None and scales.const[position] == 1:
                continue
            scale = g.Gather(g.term(scales), position, axis=0)
            exact = _exact_size(x.shape[axis], scales, position)
            size = g.whole(g.Floor(g.real(length) * scale)) if exact is None else as_length(op, g, exact)
        changed.append(_Axis(axis - x.rank, length, size, scale))
    return changed


def _exact_size(length: Size, scales: Value, position: int) -> Size | None:
    """The output size in whole numbers, where float32 would not round the product."""
    if scales.const is None:
        return None
    if isinstance(length, int):
        return int(np.float32(length) * scales.const[position])
    numerator, denominator = float(scales.const[position]).as_integer_ratio()
    return length * numerator // denominator if denominator <= 1024 else None


def _sources(node: Node, g: Emitter, axis: _Axis) -> Term:
    mapping = node.attrs.get("coordinate_transformation_mode", "half_pixel")
    outputs = g.real(g.steps(axis.size))
    if mapping == "asymmetric":
        return outputs / axis.scale
    if mapping == "align_corners":
        return outputs * g.real(axis.length - 1) / g.real(g.maximum(axis.size - 1, 1))
    centres = (outputs + 0.5) / axis.scale - 0.5
    if mapping == "half_pixel":
        return centres
    if mapping == "pytorch_half_pixel":
        return centres * g.real(g.minimum(axis.size - 1, 1))
    if mapping == "half_pixel_symmetric":
        return centres + (g.real(axis.length) - g.real(axis.size) / axis.scale) / 2.0
    raise Decline(f"its coordinate mode is {mapping}", "use `grid_sample`, or slice before resizing")


def _rounded(node: Node, g: Emitter, sources: Term) -> Term:
    rounding = node.attrs.get("nearest_mode", "round_prefer_floor")
    if rounding in ("floor", "round_prefer_ceil"):
        return g.Floor(sources if rounding == "floor" else sources + 0.5)
    return g.Ceil(sources if rounding == "ceil" else sources - 0.5)
