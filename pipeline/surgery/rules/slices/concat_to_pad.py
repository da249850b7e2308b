from __future__ import annotations

from ...rule import Builder, Node, Replacement, Size, rule
from .flatten_concats import is_inner


@rule("Concat", phase="finish")
def concat_to_pad(node: Node, op: Builder) -> Replacement:
    """Turns a Concat of one tensor and a constant on either side into a Pad, which TensorRT fuses with its neighbours.

    Concat(zeros[n, 3], x)  ->  Pad(x, before=3)
    """
    result, parts = node.outputs[0], list(node.inputs)
    axis = node.attrs["axis"] % result.rank
    if len(parts) > 3 or result.dtype.name not in ("float32", "float16") or is_inner(result, axis):
        return None
    scalar = parts[0].fill if parts[0].fill is not None else parts[-1].fill
    if scalar is None or op.data_dependent(result):
        return None
    pads: list[Size] = [0] * (2 * result.rank)
    for side, position in ((0, axis), (-1, axis + result.rank)):
        if len(parts) > 1 and parts[side].fill == scalar:
            pads[position] = parts.pop(side).shape[axis]
    return op.Pad(parts[0], pads, scalar) if len(parts) == 1 else None
