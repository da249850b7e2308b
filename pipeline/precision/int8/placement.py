"""The rules of Q/DQ placement under which TensorRT fuses a layer into one 8-bit kernel."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...errors import Diagnostic
from ...graph.floats import is_floating
from ...graph.ir import Body, Node, Value
from ...graph.operators import LAYERS, QUANTIZERS, RESHAPES
from ...graph.walking import before, consumers
from ..measure.share import stored, weight_behind
from .layers import NARROWEST, output_axis, skip_input

_EIGHT_BITS = ("int8", "float8_e4m3fn")
_ACTIVATIONS = {"Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "Gelu", "HardSwish", "BatchNormalization"}
_NEVER_QUANTISED = {"Softmax", "Gather", "Where"}
Fault = tuple[Node, str]


def placement_faults(graph: Body, weights_only: bool = False) -> list[Diagnostic]:
    faults: list[Fault] = []
    for node in graph.walk():
        if node.op.startswith(("QLinear", "DynamicQuantize")) or node.op.endswith("Integer"):
            faults.append((node, "is an integer operator, which TensorRT does not take"))
        elif node.op in QUANTIZERS:
            faults += _parameters(node)
            faults += _quantise(node) if node.op == "QuantizeLinear" else _dequantise(node)
        elif node.op in LAYERS and not weights_only:
            faults += _layer(node)
        elif node.op == "Add":
            faults += _residual(node)
        elif node.op == "Concat":
            faults += _concat(node)
    return [Diagnostic(f"{node.op} {node.name!r} {problem}", node.source) for node, problem in faults]


def _is_dequantised(tensor: Value) -> bool:
    return is_floating(tensor) and not is_floating(stored(tensor))


def _parameters(node: Node) -> Iterator[Fault]:
    scale, zero = node.inputs[1].const, node.input(2)
    quantised = node.outputs[0] if node.op == "QuantizeLinear" else node.inputs[0]
    if str(quantised.facts.dtype) not in _EIGHT_BITS:
        yield node, "uses a type that is neither signed int8 nor fp8"
    if zero and zero.is_constant and zero.array.astype(np.float32).any():
        yield node, "has a zero point that is not 0"
    if scale is None or not np.all(np.isfinite(scale) & (scale > 0)):
        yield node, "has a scale that is not a finite, positive constant"
    elif scale.size > 1 and weight_behind(node.inputs[0]) is None:
        yield node, "has a scale for each channel of an activation"


def _quantise(node: Node) -> Iterator[Fault]:
    first = next(user for user in node.inputs[0].users if user.op == "QuantizeLinear" and user.body is node.body)
    if first is not node:
        yield node, "quantises a tensor that has a Q/DQ pair already"
    users = [user for dequantize in consumers(node.outputs[0]) for user in consumers(dequantize.outputs[0])]
    biases = [user for user in users if user.op == "Add" and any(value.is_constant for value in user.inputs)]
    if node.inputs[0].made_by(*LAYERS) and (biases or any(user.op in _ACTIVATIONS for user in users)):
        yield node, "stands between a layer and its bias or activation"


def _dequantise(node: Node) -> Iterator[Fault]:
    quantised, scale, weight = node.inputs[0], node.inputs[1].const, weight_behind(node.inputs[0])
    per_channel, axis = scale is not None and scale.size > 1, node.attrs.get("axis", 1)
    if quantised.is_constant:
        if any(user.op != "DequantizeLinear" for user in consumers(quantised)):
            yield node, "shares its 8-bit constant with another operator"
    elif quantised.facts.shape == ():
        yield node, "quantises a scalar"
    for user in consumers(node.outputs[0]):
        if user.op in _NEVER_QUANTISED:
            yield node, f"feeds a {user.op}, which has no 8-bit kernel"
        is_weight = user.op in LAYERS and user.inputs[1] is node.outputs[0]
        if is_weight and weight and per_channel and axis % weight.rank != output_axis(user, weight.rank):
            yield node, "has its scales along an axis that is not the output channels"


def _layer(node: Node) -> Iterator[Fault]:
    quantised = [_is_dequantised(value) for value in node.inputs[:2]]
    weight = weight_behind(node.inputs[1])
    if any(quantised) and not all(quantised):
        yield node, "has only one quantised input, so it computes in floating point"
    elif all(quantised) and weight and weight.rank > 1:
        if min(weight.array.shape[0], weight.array.shape[1] * node.attrs.get("group", 1)) < NARROWEST:
            yield node, f"has under {NARROWEST} channels, too few to gain from 8 bits"
        pool = before(node.inputs[0], QUANTIZERS | RESHAPES).made_by("AveragePool")
        if pool and not _is_dequantised(pool.inputs[0]):
            yield pool, "feeds a quantised layer, and its own input is not quantised"


def _residual(node: Node) -> Iterator[Fault]:
    convs = [value.made_by("Conv", "ConvTranspose") for value in node.inputs]
    skip = skip_input(node, [conv.outputs[0] for conv in convs if conv and _is_dequantised(conv.inputs[0])])
    if skip is not None and not _is_dequantised(node.inputs[skip]):
        yield node, "adds a skip connection that is not quantised to a quantised convolution"


def _concat(node: Node) -> Iterator[Fault]:
    def scales(tensor: Value) -> set[float]:
        found = [n.inputs[1].const for n in (*tensor.users, tensor.producer) if n and n.op in QUANTIZERS]
        return {float(scale.max()) for scale in found if scale is not None}

    if (after := scales(node.outputs[0])) and any(scales(value) - after for value in node.inputs):
        yield node, "has different scales on its two sides"
