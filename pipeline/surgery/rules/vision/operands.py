"""Joins a node and a builder to the forms in `graph.spatial`."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph.spatial.emitter import Emitter, Length, Term
from ....graph.spatial.windows import Sliding
from ...rule import Builder, Node, Size, Value


def emitter(op: Builder) -> Emitter:
    return Emitter(lambda operator, inputs, attributes: op.call(operator, *inputs, **attributes))


def as_value(term: Term) -> Value:
    value: Value = term.value
    return value


def as_length(op: Builder, g: Emitter, size: Size) -> Length:
    return size if isinstance(size, int) else g.term(op.size(size))


def windows_of(node: Node, op: Builder, g: Emitter, kernel: Sequence[Size]) -> list[Sliding]:
    """The windows that a pool's or a convolution's attributes describe."""
    axes = len(kernel)
    strides, dilations = (node.attrs.get(name, [1] * axes) for name in ("strides", "dilations"))
    pads, automatic = node.attrs.get("pads", [0] * 2 * axes), node.attrs.get("auto_pad", "NOTSET")
    ceil_mode = bool(node.attrs.get("ceil_mode")) and automatic == "NOTSET"
    windows = []
    for axis in range(axes):
        before, after = pads[axis], pads[axes + axis]
        if automatic.startswith("SAME"):
            reach, length = (kernel[axis] - 1) * dilations[axis] + 1, node.inputs[0].shape[2 + axis]
            total = op.maximum(reach - 1 - (length - 1) % strides[axis], 0)
            before = total // 2 if automatic == "SAME_UPPER" else total - total // 2
            after = total - before
        size, step, first, last, spacing = (
            as_length(op, g, n) for n in (kernel[axis], strides[axis], before, after, dilations[axis])
        )
        windows.append(Sliding(size, step, first, last, spacing, ceil_mode))
    return windows
