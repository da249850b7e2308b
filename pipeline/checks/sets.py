"""Compares detections, and other outputs whose order or number follows the data, as sets."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..graph.arrays import Array
from ..graph.floats import is_floating
from ..graph.ir import Body, Node, Value
from ..graph.operators import READERS, SELECTIONS
from ..graph.walking import bodies_first, sources
from .metrics import channel_sums, is_float, pooled
from .parts import least_size, quiet_bands

RADIUS = 0.1
"""Two items are the same when they differ by less than this share of each output's typical size."""
_MOST_ITEMS = 1024
_MOST_COLUMNS = 256
_INDEXED = {"Gather", "GatherND", "GatherElements", "Slice", "ScatterND", "ScatterElements", "Compress"}


class _Decision(NamedTuple):
    """A node that turns float values into indices or flags. The later of two is the greater."""

    position: int
    node: str


def selected_outputs(graph: Body) -> dict[str, str]:
    """The outputs that are picked by a decision on float values, each with the node that made the last one."""
    varying = set(filter(is_floating, graph.inputs))
    decided: dict[Value, _Decision] = {}
    picked: dict[Value, _Decision] = {}
    for position, node in enumerate(bodies_first(graph)):
        inputs = sources(node)
        if node.op not in READERS and not varying.isdisjoint(inputs):
            varying.update(node.outputs)
        inputs += [value for body in node.bodies for inner in body.nodes for value in inner.inputs]
        decision = max((decided[value] for value in inputs if value in decided), default=None)
        pick = max((picked[value] for value in inputs if value in picked), default=None)
        if node.op in _INDEXED and any(value in decided for value in node.inputs[1:]):
            pick = decision
        if _can_decide(node) and any(is_floating(value) and value in varying for value in inputs):
            decision = _Decision(position, node.name)
        if node.op in SELECTIONS and decision:
            pick = decision
        # What is written back into a plain tensor, as in `x[mask] = y`, has that tensor's fixed order.
        if any(value in varying and value not in picked and value not in decided for value in _overwritten(node)):
            pick = None
        for value in node.outputs:
            if decision and not is_floating(value):
                decided[value] = decision
            if pick:
                picked[value] = pick
    return {value.name: picked[value].node for value in graph.outputs if value in picked}


def _can_decide(node: Node) -> bool:
    """Rounding a coordinate down to an index, as interpolation does, reorders nothing."""
    return node.outputs[0].dtype.kind == "b" if node.op == "Cast" else node.op not in READERS


def _overwritten(node: Node) -> list[Value]:
    if node.op == "Where":
        return node.inputs[1:]
    return node.inputs[:1] if node.op.startswith("Scatter") else []


def item_lists(got: Array, want: Array, batch: int) -> tuple[list[Array], list[Array]] | None:
    """Both sides as lists of sets, with the items on the first axis. None when they cannot be the same output."""
    if got.ndim != want.ndim:
        return None
    unequal = [axis for axis in range(want.ndim) if got.shape[axis] != want.shape[axis]]
    if len(unequal) > 1:
        return None
    if want.ndim > 1 and want.shape[0] == batch and unequal in ([], [1]):
        return list(got), list(want)
    axis = unequal[0] if unequal else 0
    return [np.moveaxis(np.atleast_1d(got), axis, 0)], [np.moveaxis(np.atleast_1d(want), axis, 0)]


def match(
    got: Mapping[str, Array],
    want: Mapping[str, Array],
    radius: float = RADIUS,
    near: Callable[[int], Array] | None = None,
) -> tuple[Array, Array, float]:
    """The positions of the items that both sides have, and their share of the larger side.

    `near` tells which items may be the one at a position of `want`. With it, no item of a long list is skipped.
    """
    got_count, want_count = (len(next(iter(side.values()))) for side in (got, want))
    if not got_count or not want_count:
        return np.zeros(0, int), np.zeros(0, int), 1.0 if got_count == want_count else 0.0
    ours, theirs = (np.hstack([_features(side[name], want[name]) for name in want]) for side in (got, want))
    asked = np.arange(0, want_count, 1 if near else math.ceil(want_count / _MOST_ITEMS))
    free = np.ones(got_count, bool)
    pairs: list[tuple[int, int]] = []
    for position in asked:
        possible = np.flatnonzero(free & near(int(position)) if near else free)
        distances = np.square(ours[possible] - theirs[position]).sum(1)
        if distances.min(initial=np.inf) <= radius**2:
            nearest = int(possible[distances.argmin()])
            free[nearest] = False
            pairs.append((nearest, int(position)))
    found = np.array(pairs, int).reshape(-1, 2)
    return found[:, 0], found[:, 1], len(pairs) / len(asked) * want_count / max(got_count, want_count)


def is_table(items: Array) -> bool:
    """Whether the last axis may hold several quantities, such as a box or a keypoint and its score."""
    return is_float(items) and items.ndim > 1 and 1 < items.shape[-1] <= (_MOST_COLUMNS if items.ndim == 2 else 8)


def _on_one_scale(items: Array, reference: Array) -> Array:
    """With the small quantities of a table made as large as the rest."""
    columns = reference.reshape(-1, reference.shape[-1]).T
    rows, factors = channel_sums(columns, columns), np.ones(len(columns))
    size = math.sqrt(pooled(rows).mean_square)
    for band in quiet_bands(rows):
        sums = pooled(rows[band])
        factors[band] = size / max(math.sqrt(sums.mean_square), least_size(sums, size))
    scaled: Array = items * factors
    return scaled


def _features(items: Array, reference: Array) -> Array:
    """Columns in which a float output of typical size has length one, and unequal integers are far apart."""
    if is_table(reference):
        items, reference = (_on_one_scale(side, reference) for side in (items, reference))
    columns, typical = (side.reshape(len(side), -1) for side in (items, reference))
    step = max(1, math.ceil(columns.shape[1] / _MOST_COLUMNS))
    columns, typical = (
        np.nan_to_num(side[:, ::step].astype(np.float64), posinf=0, neginf=0) for side in (columns, typical)
    )
    size = float(np.sqrt(np.square(typical).sum(1).mean())) if is_float(reference) else 1.0
    scaled: Array = columns / (size or 1.0)
    return scaled


def same_counts(lists: Mapping[str, tuple[Sequence[Array], Sequence[Array]]]) -> list[list[str]]:
    """Outputs that can be columns of one table, such as boxes, scores and labels."""
    groups: dict[tuple[int, ...], list[str]] = {}
    for name, (got, want) in lists.items():
        groups.setdefault(tuple(len(items) for items in (*got, *want)), []).append(name)
    return list(groups.values())
