"""Shapes through If and Loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..ir import Body, Facts, Node, Value
from ..prover import Prover
from ..sizes import Size, follows_profile, symbols_in
from .layout import BOOL, INT64

RefreshBody = Callable[[Body, Sequence[Facts], bool], list[Facts]]


def _if(node: Node, refresh: RefreshBody, forget: bool) -> list[Facts]:
    """A branch learns nothing from the condition, since TensorRT works out the shapes of both at every size."""
    region, condition = node.body.region, node.inputs[0].sizes
    truth = condition[0] if condition else region.unknown(0, 1)
    sides = [refresh(node.attrs[name], (), forget) for name in ("then_branch", "else_branch")]
    if isinstance(truth, int):
        return sides[0] if truth else sides[1]
    return [_either(truth, a, b, region) for a, b in zip(*sides, strict=True)]


def _either(truth: Size, a: Facts, b: Facts, region: Prover) -> Facts:
    def size(x: Size, y: Size) -> Size:
        if follows_profile(x) and follows_profile(y):
            return region.select(truth, x, y)
        ends = (*region.bounds(x), *region.bounds(y))
        return region.unknown(max(min(ends), 0), max(ends))

    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Facts(a.dtype or b.dtype)
    contents = None
    if a.dtype and a.dtype.kind in "iub" and a.contents and b.contents and a.shape == b.shape:
        contents = tuple(map(size, a.contents, b.contents))
        contents = contents if all(map(follows_profile, contents)) else None
    return Facts(a.dtype, tuple(map(size, a.shape, b.shape)), contents)


def loop_inputs(trips: Value | None, carried: Sequence[Facts], region: Prover) -> list[Facts]:
    """What a Loop's body knows of the iteration's number, the condition and the carried values."""
    last = trips.sizes[0] - 1 if trips and trips.sizes else math.inf
    return [
        Facts(INT64, (), (region.unknown(0, last if isinstance(last, float) else region.maximum(last, 0)),)),
        Facts(BOOL, ()),
        *(Facts(facts.dtype, facts.shape) for facts in carried),
    ]


def _loop(node: Node, refresh: RefreshBody, _: bool) -> list[Facts]:
    """Supposes that the carried shapes stay as they start, and gives up each size for which the body says otherwise."""
    body, region = node.attrs["body"], node.body.region
    carried = [Facts(value.facts.dtype, value.facts.shape) for value in node.inputs[2:]]
    given_up: set[Size] = set()
    while True:
        results = refresh(body, loop_inputs(node.input(0), carried, region), True)
        widened = [_widened(*pair, given_up, region) for pair in zip(carried, results[1:], strict=False)]
        if widened == carried:
            break
        carried = widened
    trips = _trip_count(node, region)
    outer = symbols_in(size for facts in carried for size in facts.shape or () if size not in given_up)
    scans = [
        Facts(f.dtype, None if f.shape is None else (trips, *(_outside(size, outer, region) for size in f.shape)))
        for f in results[1 + len(carried) :]
    ]
    # A size that changes is one number inside the last iteration, and another after it.
    after = [tuple(region.unknown() if size in given_up else size for size in f.shape or ()) for f in carried]
    return [*(Facts(f.dtype, f.shape and shape) for f, shape in zip(carried, after, strict=True)), *scans]


def _outside(size: Size, outer: frozenset[object], region: Prover) -> Size:
    known = all(symbol.in_profile or symbol in outer for symbol in symbols_in([size]))
    return size if known else region.unknown(0, region.bounds(size)[1])


def _widened(before: Facts, after: Facts, given_up: set[Size], region: Prover) -> Facts:
    if before.shape is None or after.shape is None or len(before.shape) != len(after.shape):
        return Facts(before.dtype)
    shape = list(before.shape)
    for axis, size in enumerate(shape):
        if size not in given_up and not region.equal(size, after.shape[axis]):
            shape[axis] = region.unknown()
            given_up.add(shape[axis])
    return Facts(before.dtype, tuple(shape))


def runs_every_trip(loop: Node) -> bool:
    """Whether no condition can stop a Loop before its trip count."""
    condition, body = loop.input(1), loop.attrs["body"]
    goes_on = body.outputs[0]
    return (condition is None or condition.ints == (1,)) and (goes_on.ints == (1,) or goes_on is body.inputs[1])


def may_have_no_rows(x: Value) -> bool:
    """Whether a Loop stacks it and may make no pass. ONNX Runtime then loses the dynamic sizes of a row."""
    loop = x.made_by("Loop")
    return bool(loop and x in loop.outputs[len(loop.inputs) - 2 :] and loop.body.region.bounds(x.shape[0])[0] < 1)


def _trip_count(node: Node, region: Prover) -> Size:
    trips = node.input(0)
    if trips is None or not trips.sizes:
        return region.unknown()
    count = region.maximum(trips.sizes[0], 0)
    return count if runs_every_trip(node) else region.unknown(0, count)


INFERENCES = {"If": _if, "Loop": _loop}
