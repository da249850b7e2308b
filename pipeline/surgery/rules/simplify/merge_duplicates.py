from __future__ import annotations

from typing import Any

import numpy as np

from ....graph.sizes import follows_profile
from ...rule import Builder, Node, Replacement, rule
from .fold_constants import QUANTIZING, RANDOM


@rule("*", phase="simplify")
def merge_duplicates(node: Node, op: Builder) -> Replacement:
    """Computes once what the graph computes several times.

    Exporters repeat masks, slices and shape arithmetic at every use. Two nodes are the same if they have the same
    operator and inputs, or if both compute the same sizes, however they spell them.

        Shape(x), Shape(x)  ->  Shape(x)
    """
    if node.domain or node.op in RANDOM or node.op in QUANTIZING or node.bodies:
        return None
    seen: dict[Any, Node] = op.context.memo.setdefault("merge-duplicates", {})
    key = _key(node)
    for body in node.body.scopes():
        twin = seen.get((body, key))
        if twin and twin is not node and not twin.removed and _key(twin) == key:
            return list(twin.outputs)
    seen[node.body, key] = node
    return None


def _key(node: Node) -> Any:
    result = node.outputs[0]
    if len(node.outputs) == 1 and result.sizes and not node.marks and all(map(follows_profile, result.sizes)):
        return result.dtype, result.shape, result.sizes
    attributes = frozenset((name, _hashable(value)) for name, value in node.attrs.items())
    outputs = tuple(bool(value.name) for value in node.outputs)
    return node.op, tuple(value.key for value in node.inputs), attributes, outputs, frozenset(node.marks)


def _hashable(value: Any) -> Any:
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)
