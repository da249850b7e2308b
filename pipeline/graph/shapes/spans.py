"""Bounds on the elements of integer tensors, from which data-dependent sizes get their upper bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..ir import Facts, Node, Value
from ..prover import Prover
from ..sizes import UNBOUNDED, Bounds, Size, multiply_bounds, product
from .layout import reduced_axes, sizes_in

Span = tuple["Size | float", "Size | float"]

_REARRANGING = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice", "Split"),
    *("Gather", "GatherElements", "GatherND", "Compress", "TopK", "Unique", "Cast"),
)


def span_of(node: Node, facts: Facts) -> Span | None:
    if facts.dtype is None or facts.dtype.kind == "b":
        return 0, 1
    span, limits = _span(node, node.body.region), np.iinfo(facts.dtype)
    low, high = numbers(span or UNBOUNDED, node.body.region)
    if limits.min <= low and high <= limits.max:
        return span
    if facts.dtype == np.int64:
        return span if all(math.isinf(end) or abs(end) <= limits.max for end in (low, high)) else None
    return int(limits.min), int(limits.max)


def span_in(value: Value, region: Prover) -> Span:
    if value.dtype.kind not in "iub":
        cast = value.made_by("Cast")
        return (0, 1) if cast and cast.inputs[0].dtype.kind == "b" else UNBOUNDED
    if value.sizes:
        return _hull([(size, size) for size in value.sizes], region)
    return (0, 1) if value.dtype.kind == "b" else value.facts.span or UNBOUNDED


def numbers(span: Span, region: Prover) -> Bounds:
    low, high = span
    return (
        low if isinstance(low, float) else region.bounds(low)[0],
        high if isinstance(high, float) else region.bounds(high)[1],
    )


def _hull(spans: Sequence[Span], region: Prover) -> Span:
    lows, highs = zip(*spans, strict=True)
    ends = [numbers(span, region) for span in spans]
    return (
        lows[0] if len(set(lows)) == 1 else min(low for low, _ in ends),
        highs[0] if len(set(highs)) == 1 else max(high for _, high in ends),
    )


def _span(node: Node, region: Prover) -> Span | None:
    if node.op in _REARRANGING:
        return span_in(node.inputs[0], region)
    if node.op == "ConstantOfShape":
        return int(node.outputs[0].fill), int(node.outputs[0].fill)
    if node.op == "Range":
        start, limit, step = (sizes_in(value)[0] for value in node.inputs)
        if region.at_most(0, step) or region.at_most(step, 0):
            return (start, limit - 1) if region.at_most(0, step) else (limit + 1, start)
        return None
    if node.op in ("ReduceSum", "CumSum", "ReduceMax", "ReduceMin"):
        return _of_reduction(node, region)
    spans = [span_in(value, region) if value.name else UNBOUNDED for value in node.inputs]
    if node.op == "Concat":
        return _hull(spans, region)
    if node.op == "Where":
        return _hull(spans[1:], region)
    if node.op in ("ScatterND", "ScatterElements") and node.attrs.get("reduction", "none") in ("none", "min", "max"):
        return _hull([spans[0], spans[2]], region)
    if node.op == "Pad":
        return _hull([spans[0], spans[2] if node.input(2) else (0, 0)], region)
    return _of_arithmetic(node, spans, region)


def _of_reduction(node: Node, region: Prover) -> Span | None:
    x = node.inputs[0]
    _, high = span = span_in(x, region)
    count = product(x.shape if node.op == "CumSum" else (x.shape[axis] for axis in reduced_axes(node)))
    if node.op in ("ReduceMax", "ReduceMin"):
        return span if region.at_most(1, count) else None
    if node.op == "CumSum" and (axis := node.inputs[1].ints):
        count = x.shape[axis[0]]
    ends = multiply_bounds(numbers(span, region), (0, region.bounds(count)[1]))
    return ends[0], count * high if isinstance(high, int) and high >= 0 else ends[1]


def _of_arithmetic(node: Node, spans: list[Span], region: Prover) -> Span | None:
    ends = [numbers(span, region) for span in spans]
    if node.op in ("Add", "Sub"):
        sign = 1 if node.op == "Add" else -1
        return _sum(spans[0][0], spans[1][::sign][0], sign), _sum(spans[0][1], spans[1][::sign][1], sign)
    if node.op == "Mul":
        return multiply_bounds(*ends)
    if node.op in ("Min", "Max"):
        choose = min if node.op == "Min" else max
        return choose(low for low, _ in ends), choose(high for _, high in ends)
    if node.op == "Clip":
        floor = ends[1] if node.input(1) else (-math.inf, -math.inf)
        roof = ends[2] if node.input(2) else (math.inf, math.inf)
        return min(max(ends[0][0], floor[0]), roof[0]), min(max(ends[0][1], floor[1]), roof[1])
    if node.op == "Neg":
        return -ends[0][1], -ends[0][0]
    if node.op == "Abs":
        return max(ends[0][0], 0), max(map(abs, ends[0]))
    if node.op == "Mod" and ends[1][0] > 0 and (ends[0][0] >= 0 or not node.attrs.get("fmod")):
        return 0, ends[1][1] - 1
    if node.op == "Div" and ends[1][0] > 0 and ends[0][0] >= 0:
        return 0, ends[0][1] if math.isinf(ends[0][1]) else ends[0][1] // ends[1][0]
    return None


def _sum(a: Size | float, b: Size | float, sign: int) -> Size | float:
    """A float here is infinite."""
    if isinstance(a, float):
        return a
    return b * sign if isinstance(b, float) else a + b * sign
