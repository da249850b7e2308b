"""Scatters, gathers, TopK and NMS."""

from __future__ import annotations

from ...graph.ir import Node, Value
from ...graph.shapes.spans import numbers, span_in
from .limit import CLASSIC, EVERY, OLDEST, RTX, Limit, is_computed, is_static

MAX_TOP_K = 3840
MAX_NMS_BOXES = 5000
"""INMSLayer's documented limit. It drops the other boxes without a message."""
_NO_REAL_BOUND = -(1 << 30)
"""A lower bound past this comes from the range of int32, and says nothing of the index."""
_TOP_K_AXES = 4
_DEFAULT_AXES = {"TopK": -1, "Hardmax": -1, "ArgMax": 0, "ArgMin": 0}


def ranked_axis(node: Node) -> int:
    """The axis of an operator that TensorRT builds on its TopK layer."""
    return int(node.attrs.get("axis", _DEFAULT_AXES[node.op]) % node.inputs[0].rank)


def ranks_outer_axis(node: Node) -> bool:
    return ranked_axis(node) < node.inputs[0].rank - _TOP_K_AXES


def counts_back_on_dynamic_axis(node: Node) -> bool:
    """Whether an index is known to reach below zero. Nothing is known of most indices that come from the data."""
    data, indices = node.inputs
    if node.op == "GatherND":
        depth = indices.shape[-1]
        lengths = data.shape[node.attrs.get("batch_dims", 0) :][:depth] if isinstance(depth, int) else ()
    else:
        lengths = (data.shape[node.attrs.get("axis", 0)],)
    if is_static(lengths) or _is_counted_from_start(indices):
        return False
    lowest, _ = numbers(span_in(indices, node.body.region), node.body.region)
    return _NO_REAL_BOUND < lowest < 0


def _is_counted_from_start(indices: Value) -> bool:
    choice = indices.made_by("Where")
    test = choice and choice.inputs[0].made_by("Less")
    return bool(choice and test and test.inputs[0] is choice.inputs[2] and test.inputs[1].fill == 0)


def _reduces(node: Node) -> bool:
    return bool(node.attrs.get("reduction", "none") != "none")


def _outnumbers_data(node: Node) -> bool:
    places, indices = (x.shape[node.attrs.get("axis", 0)] for x in node.inputs[:2])
    return not _reduces(node) and isinstance(places, int) and isinstance(indices, int) and indices > places


def _too_many_boxes(node: Node) -> bool:
    _, classes, boxes = node.inputs[1].shape
    return node.body.region.bounds(classes * boxes)[1] > MAX_NMS_BOXES


def _top_k_too_large(node: Node) -> bool:
    k = node.inputs[1].sizes
    return k is None or node.body.region.bounds(k[0])[1] > MAX_TOP_K


LIMITS = (
    Limit("ScatterElements", EVERY, "takes no more indices in {op} than the data has places", _outnumbers_data),
    Limit("NonMaxSuppression", CLASSIC, f"may look at only the best {MAX_NMS_BOXES} boxes in {{op}}", _too_many_boxes),
    Limit("ScatterElements", RTX, "has no {op} with a reduction", _reduces),
    Limit("ScatterND", EVERY, "has no {op} with a reduction", _reduces),
    Limit("ScatterND", OLDEST, "rejects the reduction attribute of {op}", lambda n: "reduction" in n.attrs),
    Limit("TopK", EVERY, f"takes at most {MAX_TOP_K} elements in {{op}}", _top_k_too_large),
    Limit(" ".join(_DEFAULT_AXES), CLASSIC, "has {op} only along one of the last four axes", ranks_outer_axis),
    Limit(
        "Gather GatherElements GatherND",
        CLASSIC,
        "does not define {op} for a negative index on an axis of dynamic length",
        counts_back_on_dynamic_axis,
    ),
    Limit("OneHot", CLASSIC, "needs a constant depth for {op}", is_computed(1)),
)
