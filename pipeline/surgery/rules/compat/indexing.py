"""Indices and ranked axes that classic TensorRT does not take."""

from __future__ import annotations

import numpy as np

from ....graph.sizes import product
from ...capabilities.selection import counts_back_on_dynamic_axis, ranked_axis, ranks_outer_axis
from ...rule import Builder, Node, Replacement, rule
from ..blocks import from_start, indexed_axes


@rule("TopK", "ArgMax", "ArgMin", "Hardmax", only_if_rejected=True)
def top_k_axis(node: Node, op: Builder) -> Replacement:
    """Merges the axes after a TopK's or ArgMax's own, since classic TensorRT ranks only along one of the last four.

    ArgMax<axis=0>(x: [n, c, d, h, w])   →   Reshape(ArgMax<axis=0>(Reshape(x, [n, c × d × h × w])))
    """
    if not ranks_outer_axis(node):
        return None
    x, axis = node.inputs[0], ranked_axis(node)
    merged = op.reshape(x, [*x.shape[: axis + 1], product(x.shape[axis + 1 :])])
    results = op.copy(node, [merged, *node.inputs[1:]], axis=axis)
    return [op.reshape(result, [*result.shape[:-1], *x.shape[axis + 1 :]]) for result in results]


@rule("Gather", "GatherElements", "GatherND", phase="finish", only_if_rejected=True)
def negative_indices(node: Node, op: Builder) -> Replacement:
    """Counts negative indices from the start of a dynamic axis, where classic TensorRT leaves them undefined.

    Gather(x: [n], -1)   →   Squeeze(Slice(x, -1:))
    Gather(x: [n], i)    →   Gather(x, Where(i < 0, i + n, i))
    """
    if not counts_back_on_dynamic_axis(node):
        return None
    data, indices = node.inputs
    axis = node.attrs.get("axis", 0) % data.rank
    if node.op == "Gather" and indices.rank == 0 and indices.ints:
        index = indices.ints[0]
        return op.Squeeze(
            op.slice(data, axis, index) if index == -1 else op.slice(data, axis, index, index + 1), [axis]
        )
    first, count = (node.attrs.get("batch_dims", 0), indexed_axes(indices)) if node.op == "GatherND" else (axis, 1)
    lengths = op.Shape(data, start=first, end=first + count)
    counted = from_start(op, indices, lengths if indices.rank else op.Squeeze(lengths, [0]))
    return op.copy(node, [data, op.assume(counted, bounds=(0, np.iinfo(np.int32).max))])


@rule("OneHot", only_if_rejected=True)
def one_hot(node: Node, op: Builder) -> Replacement:
    """Writes a OneHot whose depth is computed as a comparison, since classic TensorRT needs a constant.

    OneHot(i, n, [off, on])   →   Where(i[..., None] == Range(n), on, off)
    """
    indices, depth, values = node.inputs
    if depth.const is not None:
        return None
    axis = node.attrs.get("axis", -1) % (indices.rank + 1)
    count = op.reshape(op.cast(depth, np.int64), [])
    classes = op.Range(0, count, 1)
    if axis < indices.rank:
        classes = op.Unsqueeze(classes, list(range(1, indices.rank - axis + 1)))
    indices = op.Unsqueeze(op.cast(indices, np.int64), [axis])
    hits = op.Equal(op.Where(op.Less(indices, 0), op.Add(indices, count), indices), classes)
    return op.Where(hits, op.Gather(values, 1), op.Gather(values, 0))
