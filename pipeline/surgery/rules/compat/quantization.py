"""Quantisation that TensorRT's symmetric int8 cannot hold."""

from __future__ import annotations

import numpy as np

from ...rule import Builder, Decline, Node, Replacement, Value, rule


@rule("DequantizeLinear", only_if_rejected=True)
def signed_quantization(node: Node, op: Builder) -> Replacement:
    """Turns uint8 quantisation about 128 into int8 about 0, which TensorRT runs in int8 with the same values.

    DequantizeLinear(QuantizeLinear(x, s, 128: uint8), s, 128)   →   DequantizeLinear(QuantizeLinear(x, s, 0), s, 0)
    """
    quantized, scale = node.inputs[:2]
    quantize = quantized.made_by("QuantizeLinear")
    zeros = [step.input(2) for step in (node, quantize) if step]
    if quantized.dtype != np.uint8 or any(zero is None or zero.fill != 128 for zero in zeros):
        return None
    zero = np.zeros([op.upper(size) for size in scale.shape], np.int8)
    if quantize:
        signed = op.QuantizeLinear(*quantize.inputs[:2], zero, axis=quantize.attrs.get("axis"))
    elif quantized.const is not None:
        signed = op.constant((quantized.const.astype(np.int32) - 128).astype(np.int8))
    else:
        return None
    return op.DequantizeLinear(signed, scale, zero, **node.attrs)


@rule("Clip", only_if_rejected=True)
def clip_before_quantizing(node: Node, op: Builder) -> Replacement:
    """Moves a Clip of int8 levels before the QuantizeLinear, since TensorRT computes nothing on a quantised tensor.

    Clip(QuantizeLinear(x, s), -127, 127)   →   QuantizeLinear(Min(Max(x, -127 × s), 127 × s), s)
    """
    quantize = node.inputs[0].made_by("QuantizeLinear")
    if quantize is None or node.outputs[0].dtype != np.int8 or quantize.attrs.get("block_size"):
        return None
    x, scale, zero = quantize.inputs[0], quantize.inputs[1], quantize.input(2)
    step, shift = _on_axis(quantize, op, scale), _on_axis(quantize, op, zero) if zero else 0.0
    for operator, level in (("Max", node.input(1)), ("Min", node.input(2))):
        if level:
            bound = op.Mul(op.Sub(op.cast(level, np.float32), shift), step)
            x = op.call(operator, x, op.cast(bound, x.dtype))
    return op.copy(quantize, [x, *quantize.inputs[1:]])


@rule("QuantizeLinear", "DequantizeLinear", phase="finish", only_if_rejected=True)
def asymmetric_quantization(node: Node, op: Builder) -> Replacement:
    """Computes fake quantisation with a zero point, or to an unsigned type, in float.

    TensorRT quantises only to signed types about zero. The values stay exactly those of the quantised model, but the
    layers around them run in the engine's float precision.

        QuantizeLinear(x, s, z)     →   Clip(Round(x / s) + z, 0, 255)
        DequantizeLinear(q, s, z)   →   (q - z) × s
    """
    x, scale, zero = node.inputs[0], node.inputs[1], node.input(2)
    quantized = node.outputs[0] if node.op == "QuantizeLinear" else x
    if node.attrs.get("block_size") or quantized.dtype.kind not in "iu":
        raise Decline("it is blocked or narrower than 8 bits", "quantise symmetrically")
    step = _on_axis(node, op, scale)
    shift = 0.0 if zero is None else _on_axis(node, op, zero)
    if node.op == "DequantizeLinear":
        return op.cast(op.Mul(op.Sub(op.cast(x, np.float32), shift), step), node.outputs[0].dtype)
    limits = np.iinfo(quantized.dtype)
    levels = op.Clip(
        op.Add(op.Round(op.Div(op.cast(x, np.float32), step)), shift), float(limits.min), float(limits.max)
    )
    return op.cast(op.assume(op.cast(levels, np.int32), bounds=(limits.min, limits.max)), quantized.dtype)


def _on_axis(node: Node, op: Builder, parameter: Value) -> Value:
    parameter, rank = op.cast(parameter, np.float32), node.inputs[0].rank
    if parameter.shape in ((), (1,)):
        return op.reshape(parameter, [])
    return op.reshape(parameter, [*parameter.shape, *[1] * (rank - 1 - node.attrs.get("axis", 1) % rank)])
