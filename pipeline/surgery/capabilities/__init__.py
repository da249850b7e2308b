"""What each TensorRT rejects, or accepts and computes differently from ONNX.

The classic rows come from the source of the ONNX parser (10.3 and 10.10), and from the headers and change logs up to
11.1. The TensorRT-RTX rows were observed on 1.7. A row needs evidence of that kind, since a node that no rule mends
stops the conversion. docs/parser.md says what was read, and how.
"""

from __future__ import annotations

from contextlib import suppress

import onnx.defs

from ...graph.ir import Decline, Node
from . import arithmetic, axes, control, halves, operators, selection, types, vision
from .halves import lacks_half_form
from .limit import CLASSIC, EVERY, MAX_RANK, OLDEST, REDUCTIONS, RTX, TARGETS, BackendSet, Limit
from .operators import unread_operators, unread_warnings
from .selection import MAX_NMS_BOXES, MAX_TOP_K
from .types import NARROW_TYPES, is_narrow
from .vision import MAX_POOL_WINDOW, RESIZE_AXES

__all__ = [
    "CLASSIC",
    "EVERY",
    "LIMITS",
    "MAX_NMS_BOXES",
    "MAX_POOL_WINDOW",
    "MAX_RANK",
    "MAX_TOP_K",
    "NARROW_TYPES",
    "OLDEST",
    "REDUCTIONS",
    "RESIZE_AXES",
    "RTX",
    "TARGETS",
    "BackendSet",
    "Limit",
    "is_narrow",
    "lacks_half_form",
    "rejection",
    "unread_operators",
    "unread_warnings",
]

LIMITS = tuple(
    limit
    for family in (operators, selection, vision, types, halves, axes, arithmetic, control)
    for limit in family.LIMITS
)
_NAMES = {EVERY: "TensorRT", CLASSIC: "classic TensorRT", OLDEST: "TensorRT 10.3", RTX: "TensorRT-RTX"}
_BY_OPERATOR = {
    operator: tuple(limit for limit in LIMITS if operator in limit.operators.split())
    for row in LIMITS
    for operator in row.operators.split()
}


def rejection(node: Node, target: str) -> str | None:
    """Why some backend of `fix.target` cannot take this node, or None."""
    if node.domain not in ("", "ai.onnx"):
        return f"TensorRT has no operator {node.domain}::{node.op}"
    if not onnx.defs.has(node.op):
        return f"TensorRT has no operator {node.op}"
    for limit in (*_BY_OPERATOR.get(node.op, ()), *_BY_OPERATOR["*"]):
        with suppress(Decline):
            if limit.backends & TARGETS[target] and limit.applies(node):
                return f"{_NAMES[limit.backends]} {limit.reason.format(op=node.op)}"
    return None
