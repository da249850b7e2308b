from __future__ import annotations

import numpy as np

from ....graph.arrays import Array
from ...rule import Builder, Node, Replacement, Value, rule


@rule("BatchNormalization", "Mul", "Add", "Sub", "Div", phase="simplify")
def fold_into_convolution(node: Node, op: Builder) -> Replacement:
    """Folds batch normalisation, or a constant scale or shift of each channel, into the convolution before it.

    The quantiser then sees the weights that the engine will use, and no Q/DQ pair comes between the two. Weights that
    are shared, or already quantised, are left alone.

        BatchNormalization(Conv(x, w, b))  ->  Conv(x, w', b')
    """
    return folded(node, op, copy_shared_weights=False)


def folded(node: Node, op: Builder, copy_shared_weights: bool) -> Value | None:
    x, operand = node.inputs[:2]
    if node.op in ("Mul", "Add") and x.is_constant:
        x, operand = operand, x
    conv = x.made_by("Conv", "ConvTranspose")
    if conv is None or len(x.users) > 1 or x.dtype != np.float32 or not all(v.is_constant for v in conv.inputs[1:]):
        return None
    affine = _normalisation(node) if node.op == "BatchNormalization" else _arithmetic(node, x, operand)
    if affine is None or not all(np.isfinite(part).all() for part in affine):
        return None
    scale, shift = affine
    weights = conv.inputs[1]
    if (scale != 1).any():
        if len(weights.users) > 1 and not copy_shared_weights:
            return None
        weights = op.constant(_scaled(np.asarray(weights.const), scale.astype(np.float32), conv))
        weights.name = conv.inputs[1].name
    bias = (np.asarray(conv.inputs[2].const) if conv.input(2) else 0) * scale + shift
    return op.copy(conv, [conv.inputs[0], weights, op.constant(bias, np.float32)])[0]


def _normalisation(node: Node) -> tuple[Array, Array] | None:
    if node.attrs.get("training_mode") or not all(value.is_constant for value in node.inputs[1:]):
        return None
    gain, offset, mean, variance = (np.asarray(value.const, np.float64) for value in node.inputs[1:])
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
        return scale, offset - mean * scale


def _arithmetic(node: Node, x: Value, operand: Value) -> tuple[Array, Array] | None:
    shape, channels = (1,) * (x.rank - operand.rank) + operand.shape, x.shape[1]
    if not operand.is_constant or operand.dtype != x.dtype or operand.rank > x.rank or not isinstance(channels, int):
        return None
    if shape[1] not in (1, channels) or any(size != 1 for size in (shape[0], *shape[2:])):
        return None
    values = np.broadcast_to(np.asarray(operand.const, np.float64).reshape(-1), channels)
    with np.errstate(all="ignore"):
        if node.op in ("Mul", "Div"):
            return values if node.op == "Mul" else 1 / values, np.zeros(channels)
    return np.ones(channels), values if node.op == "Add" else -values


def _scaled(weights: Array, scale: Array, conv: Node) -> Array:
    if conv.op == "Conv":
        return np.asarray(weights * scale.reshape(-1, *[1] * (weights.ndim - 1)))
    # A transposed convolution's weights are [inputs, outputs of one group, ...].
    groups = conv.attrs.get("group", 1)
    grouped = weights.reshape(groups, weights.shape[0] // groups, weights.shape[1], -1)
    return np.asarray(grouped * scale.reshape(groups, 1, -1, 1)).reshape(weights.shape)
