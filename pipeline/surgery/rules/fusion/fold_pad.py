from __future__ import annotations

from ....graph.shapes.layout import pad_amounts
from ...rule import Builder, Node, Replacement, rule


@rule("Conv", phase="simplify")
def fold_pad(node: Node, op: Builder) -> Replacement:
    """Moves constant zero padding into the convolution after it, which then needs no padded copy of its input.

    Conv(Pad(x, 1), pads=0)  ->  Conv(x, pads=1)
    """
    pad = node.inputs[0].made_by("Pad")
    if pad is None or pad.attrs.get("mode", "constant") != "constant" or (pad.input(2) and pad.inputs[2].fill != 0):
        return None
    amounts = pad_amounts(pad)
    added = [amount for side in zip(*amounts[2:], strict=True) for amount in side]
    if amounts[:2] != [(0, 0)] * 2 or not all(isinstance(amount, int) and amount >= 0 for amount in added):
        return None
    x = pad.inputs[0]
    if node.attrs.get("auto_pad", "NOTSET").startswith("SAME") or not all(op.at_most(1, n) for n in x.shape[2:]):
        return None
    pads = [own + more for own, more in zip(node.attrs.get("pads") or [0] * len(added), added, strict=True)]
    return op.copy(node, [x, *node.inputs[1:]], pads=pads, auto_pad=None)
