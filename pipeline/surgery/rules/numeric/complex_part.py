from __future__ import annotations

from ...rule import Builder, Node, Replacement, rule


@rule("Gather", phase="simplify")
def complex_part(node: Node, op: Builder) -> Replacement:
    """Reads the real or imaginary part from where it was made, not from the pair that it was packed into.

    ONNX keeps complex values interleaved on a last axis of two. Between transforms that packing is only a copy, and
    it hides that an inverse real transform never uses its imaginary half, which is half of its matrix products.

        y = Gather(Concat(re, im, axis=-1), 0, axis=-1)  →  y = Squeeze(re, -1)
    """
    pairs, index = node.inputs
    concat = pairs.made_by("Concat")
    if concat is None or len(concat.inputs) != 2 or index.ints is None or index.rank != 0:
        return None
    last = pairs.rank - 1
    if {node.attrs.get("axis", 0) % pairs.rank, concat.attrs["axis"] % pairs.rank} != {last}:
        return None
    if any(part.shape[last] != 1 for part in concat.inputs) or not -2 <= index.ints[0] < 2:
        return None
    return op.Squeeze(concat.inputs[index.ints[0]], [last])
