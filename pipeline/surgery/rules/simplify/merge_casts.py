from __future__ import annotations

import numpy as np

from ....graph.ir import DType
from ...capabilities import rejection
from ...rule import Builder, Node, Replacement, rule


@rule("Cast", phase="simplify")
def merge_casts(node: Node, op: Builder) -> Replacement:
    """Skips a Cast that loses nothing and is followed by another.

    Cast(Cast(x: float32, float64), float32)  ->  x
    """
    inner = node.inputs[0].made_by("Cast")
    if inner is None or inner.marks or not _holds_every_value(inner.inputs[0].dtype, node.inputs[0].dtype):
        return None
    x, dtype = inner.inputs[0], node.outputs[0].dtype
    if x.dtype == dtype:
        return x
    direct = op.cast(x, dtype)
    return None if direct.producer is None or rejection(direct.producer, op.target) else direct


def _holds_every_value(source: DType, wider: DType) -> bool:
    if source.name == "bfloat16":
        return wider.name in ("float32", "float64")
    if source.kind not in "biuf" or wider.kind not in "iuf":
        return False
    # NumPy calls int64 to float64 safe.
    return bool(np.can_cast(source, wider)) and (source.kind == wider.kind or source.itemsize < wider.itemsize)
