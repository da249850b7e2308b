from __future__ import annotations

import numpy as np

from ....graph.sizes import product
from ...rule import Builder, Decline, Node, Replacement, Value, rule
from ..blocks import extended, flat, positions


@rule("NonZero", only_if_rejected=True)
def nonzero(node: Node, op: Builder) -> Replacement:
    """Finds the true elements of a mask, with their exact number and no plugin.

    A cumulative sum gives each true element its place at the front and each false one its place behind them. No place
    is written twice, so the order in which a GPU scatters does not matter.

        NonZero(mask)  ->  Slice(ScatterElements(places, Range), 0, count)
    """
    if any(body.owner and body.owner.op != "If" for body in node.body.scopes()):
        raise Decline(
            "TensorRT allows no size that depends on the data inside a Loop",
            help="keep the full size inside the loop, and use torch.where with the mask",
        )
    coordinates, count = true_first(op, node.inputs[0])
    return op.slice(coordinates, 1, 0, count)


@rule("Compress", only_if_rejected=True)
def compress(node: Node, op: Builder) -> Replacement:
    """Selects by a mask along one axis.

    TensorRT has no Compress.

        Compress(x, mask)  ->  Gather(x, NonZero(mask))
    """
    x, mask = node.inputs
    x, axis = (x, node.attrs["axis"] % x.rank) if "axis" in node.attrs else (flat(op, x), 0)
    if not op.at_most(mask.shape[0], x.shape[axis]):
        mask = op.slice(mask, 0, 0, x.shape[axis])
    return op.Gather(x, where_true(op, mask), axis=axis)


def where_true(op: Builder, mask: Value) -> Value:
    """The flat positions of the true elements."""
    return op.Squeeze(op.NonZero(flat(op, mask)), [0])


def true_first(op: Builder, x: Value) -> tuple[Value, Value]:
    """The coordinates of all elements, [rank, size], with those that are not zero first; and how many those are."""
    if x.rank == 0:
        raise Decline("runtimes disagree on NonZero of a scalar", help="give the tensor an axis")
    size = product(x.shape)
    mask = flat(op, op.cast(x, np.bool_))
    # The extra element keeps the last sum defined for an empty mask.
    running = op.CumSum(extended(op, op.cast(mask, np.int32), 0, 1), 0)
    count, seen = op.Gather(running, size), op.slice(running, 0, 0, size)
    place = positions(op, size, np.int32)
    targets = op.Where(mask, op.Sub(seen, 1), op.Add(count, op.Sub(place, seen)))
    order = op.cast(op.ScatterElements(place, targets, place), np.int64)
    rows = []
    for axis, length in enumerate(x.shape):
        row = op.Div(order, op.maximum(product(x.shape[axis + 1 :]), 1))
        rows.append(op.Unsqueeze(op.Mod(row, op.maximum(length, 1)) if axis else row, [0]))
    return op.Concat(*rows, axis=0), op.assume(op.Cast(count, to=np.int64), bounds=(0, size))
