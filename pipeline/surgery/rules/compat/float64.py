"""Double precision, which TensorRT does not have."""

from __future__ import annotations

import numpy as np

from ...rule import Builder, Node, Replacement, rule
from .retyping import run_retyped


@rule("*", phase="finish")
def float64(node: Node, op: Builder) -> Replacement:
    """Computes in float32 what the graph computes in float64.

    TensorRT does the same, with no message. Written into the graph, the loss is something that the checks see: a model
    that needs the precision fails on the CPU. Any other gets a warning at the line.
    Inputs and outputs keep their type.

        Sin(MatMul(Cast<double>(x), w: double))   →   Sin(MatMul(x, w: float))
    """
    values = (*node.inputs, *node.outputs)
    if node.domain or node.op in ("Shape", "Size", "Identity") or all(v.facts.dtype != "float64" for v in values):
        return None
    if node.op != "Cast":
        return run_retyped(node, op, lambda value: np.dtype(np.float32) if value.dtype == np.float64 else None)
    first = node.inputs[0].made_by("Cast")
    if first is None or node.inputs[0].dtype != np.float64:
        return None
    return op.cast(op.cast(first.inputs[0], np.float32), node.outputs[0].dtype)
