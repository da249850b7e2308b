"""Compares detections, and other outputs whose order or number follows the data, as sets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from ..graph.arrays import Array
from ..precision.network import FLOATS, Network, attribute, bodies, reads
from ..precision.operators import READERS, SELECTIONS
from .metrics import is_float

_RADIUS = 0.1
"""Two items are the same when they differ by less than this share of each output's typical size."""
_MOST_ITEMS = 1024
_MOST_COLUMNS = 256
_INDEXED = {"Gather", "GatherND", "GatherElements", "Slice", "ScatterND", "ScatterElements", "Compress"}


def selected_outputs(network: Network) -> dict[str, str]:
    """The outputs that are picked by a choice made on float values, each with the node that made the last choice."""
    choices: dict[str, tuple[int, str]] = {}
    picked: dict[str, tuple[int, str]] = {}
    varying = {value.name for value in network.model.graph.input if network.types.get(value.name) in FLOATS}
    # A body's results must be known before its If or Loop is.
    for position, node in enumerate(_bodies_first(network)):
        inputs = reads(node)
        if node.op_type not in READERS and not varying.isdisjoint(inputs):
            varying.update(node.output)
        for body in bodies(node):
            inputs += [name for inner in body.node for name in inner.input]
        choice = max((choices[name] for name in inputs if name in choices), default=None)
        pick = max((picked[name] for name in inputs if name in picked), default=None)
        on_floats = node.op_type not in READERS and any(network.types.get(n) in FLOATS and n in varying for n in inputs)
        # Rounding a coordinate down to an index, as interpolation does, reorders nothing.
        on_floats &= not (node.op_type == "Cast" and attribute(node, "to") != TensorProto.BOOL)
        if node.op_type in SELECTIONS and (on_floats or choice):
            pick = (position, node.name) if on_floats or choice is None else choice
        elif node.op_type in _INDEXED and any(name in choices for name in node.input[1:]):
            pick = choice
        # What is written back into a plain tensor, as in `x[mask] = y`, has that tensor's fixed order.
        written = node.input[1:] if node.op_type == "Where" else node.input[: node.op_type.startswith("Scatter")]
        if any(name in varying and name not in picked and name not in choices for name in written):
            pick = None
        for name in node.output:
            if network.types.get(name) not in FLOATS and (made := (position, node.name) if on_floats else choice):
                choices[name] = made
            if pick:
                picked[name] = pick
    return {value.name: picked[value.name][1] for value in network.model.graph.output if value.name in picked}


def _bodies_first(network: Network) -> Iterator[NodeProto]:
    def walk(graph: GraphProto) -> Iterator[NodeProto]:
        for node in graph.node:
            for body in bodies(node):
                yield from walk(body)
            yield node

    return walk(network.model.graph)


def item_lists(got: Array, want: Array, batch: int) -> tuple[list[Array], list[Array]] | None:
    """Both sides as lists of sets, with the items on the first axis. None when they cannot be the same output."""
    if got.ndim != want.ndim:
        return None
    unequal = [axis for axis in range(want.ndim) if got.shape[axis] != want.shape[axis]]
    if len(unequal) > 1:
        return None
    axis = unequal[0] if unequal else int(want.ndim > 1 and want.shape[0] == batch)
    if axis == 1 and want.shape[0] == batch:
        return list(got), list(want)
    return [np.moveaxis(np.atleast_1d(got), axis, 0)], [np.moveaxis(np.atleast_1d(want), axis, 0)]


def match(got: Mapping[str, Array], want: Mapping[str, Array]) -> tuple[Array, Array, float]:
    """The positions of the items that both sides have, and their share of the larger side."""
    counts = [len(next(iter(side.values()))) for side in (got, want)]
    if not min(counts):
        return np.zeros(0, int), np.zeros(0, int), float(not max(counts))
    ours, theirs = (np.hstack([_features(side[name], want[name]) for name in want]) for side in (got, want))
    asked = np.arange(0, counts[1], -(-counts[1] // _MOST_ITEMS))
    free = np.ones(counts[0], bool)
    pairs: list[tuple[int, int]] = []
    for position in asked:
        distances = np.where(free, np.square(ours - theirs[position]).sum(1), np.inf)
        nearest = int(distances.argmin())
        if distances[nearest] <= _RADIUS**2:
            free[nearest] = False
            pairs.append((nearest, int(position)))
    found = np.array(pairs, int).reshape(-1, 2)
    return found[:, 0], found[:, 1], len(pairs) / len(asked) * counts[1] / max(counts)


def _features(items: Array, reference: Array) -> Array:
    """Columns in which a float output of typical size has length one, and unequal integers are far apart."""
    columns, typical = (side.reshape(len(side), -1) for side in (items, reference))
    step = max(1, -(-columns.shape[1] // _MOST_COLUMNS))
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
