"""Works out the facts of one node's outputs from those of its inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..ir import RETURN, SMALL, Body, Decline, Facts, Node, Shape, Value
from ..prover import Prover
from ..sizes import Expr, Size, cost_of, follows_profile
from . import control, layout, windows
from .contents import contents_of
from .fallback import facts_from_onnx
from .spans import Span, numbers, span_of

_INFERENCES = {**layout.INFERENCES, **windows.INFERENCES}
_MOST_COST = 200
"""Arithmetic such as a hash is not followed: its expression doubles at every step."""
_INVALID = (Decline, IndexError, KeyError, ValueError, ArithmeticError)
"""What an inference raises when it lacks a fact, or meets a node that could never run."""


def refresh(node: Node, forget: bool = False) -> None:
    """Brings the outputs' facts up to date. They only improve, unless the old ones are to be forgotten."""
    if not (node.stale or forget):
        return
    if node.op != RETURN:
        for output, facts in zip(node.outputs, _infer(node, forget), strict=False):
            update(output, facts if forget else best_of(facts, output.facts, node.body.region))
    node.stale = False


def update(value: Value, facts: Facts) -> None:
    if facts != value.facts:
        value.facts = facts
        for user in value.users:
            user.mark_stale()


def _refresh_body(body: Body, inputs: Sequence[Facts], forget: bool) -> list[Facts]:
    for value, facts in zip(body.inputs, inputs, strict=False):
        update(value, facts)
    for node in body.nodes:
        if not node.removed:
            refresh(node, forget)
    return [value.facts for value in body.outputs]


def _infer(node: Node, forget: bool) -> list[Facts]:
    try:
        if not node.domain and node.op in control.INFERENCES:
            return control.INFERENCES[node.op](node, _refresh_body, forget)
        if node.domain or node.op not in _INFERENCES:
            results = facts_from_onnx(node)
        else:
            found = _INFERENCES[node.op](node, node.body.region)
            results = [found] if isinstance(found, Facts) else list(found)
    except _INVALID:
        results = facts_from_onnx(node)
    return [_completed(node, index, facts) for index, facts in enumerate(results)]


def _completed(node: Node, index: int, facts: Facts) -> Facts:
    """Adds the contents and their bounds."""
    region = node.body.region
    if facts.shape is None or facts.dtype is None:
        return facts
    facts = replace(facts, shape=tuple(map(region.settle, facts.shape)))
    count = _small_count(facts.shape or ())
    if node.domain or facts.dtype is None:
        return facts
    try:
        contents = contents_of(node, facts) if count is not None and index == 0 else None
    except _INVALID:
        contents = None
    if facts.dtype.kind not in "iub":
        return replace(facts, contents=contents)
    try:
        span = facts.span or span_of(node, facts)
    except _INVALID:
        span = None
    if contents and (max(map(cost_of, contents)) > _MOST_COST or not _fit_their_type(contents, facts, region)):
        contents = None
    if contents and span:
        contents = tuple(_within(size, span, region) for size in contents)
    if contents is None and count is not None and count <= 8:
        contents = tuple(region.unknown(*(span or (-math.inf, math.inf))) for _ in range(count))
    return replace(facts, contents=None if contents is None else tuple(map(region.settle, contents)), span=span)


def _within(size: Size, span: Span, region: Prover) -> Size:
    """A formula that has lost its upper bound, as `a - a // b * b` does, is worth less than the bound."""
    if follows_profile(size) or region.bounds(size)[1] <= numbers(span, region)[1]:
        return size
    return region.unknown(*span)


def _small_count(shape: Shape) -> int | None:
    numbers = [size for size in shape if isinstance(size, int)]
    return math.prod(numbers) if len(numbers) == len(shape) and math.prod(numbers) <= SMALL else None


def _fit_their_type(contents: tuple[Size, ...], facts: Facts, region: Prover) -> bool:
    """Whether nothing wraps round. Arithmetic on an int64 of unknown size is taken not to."""
    if facts.dtype is None or facts.dtype.kind == "b":
        return True
    limits = np.iinfo(facts.dtype)
    ends = [end for size in contents for end in region.bounds(size)]
    return all(limits.min <= end <= limits.max or (facts.dtype == np.int64 and math.isinf(end)) for end in ends)


def best_of(new: Facts, old: Facts, region: Prover) -> Facts:
    """Two true accounts of one tensor as one. `new` wins a tie."""

    def vagueness(size: Size) -> tuple[int, float]:
        if follows_profile(size):
            return isinstance(size, Expr), 0
        return 2, region.bounds(size)[1]

    def merged(ours: Shape | None, theirs: Shape | None) -> Shape | None:
        if ours is None or theirs is None or ours == theirs or len(ours) != len(theirs):
            return theirs if ours is None else ours
        return tuple(min(pair, key=vagueness) for pair in zip(ours, theirs, strict=True))

    if old.dtype is None or new.dtype is None or old.dtype != new.dtype:
        return old if new.dtype is None and old.dtype is not None else new
    contents = merged(new.contents, old.contents) if new.dtype.kind in "iub" else new.contents
    return Facts(new.dtype, merged(new.shape, old.shape), contents, new.span or old.span)
