"""The rules of Q/DQ placement under which TensorRT fuses a layer into one 8-bit kernel."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto, TensorProto

from ...errors import Diagnostic
from ...graph.provenance import source_of
from ..measure.share import stored_type, weight_behind
from ..network import FLOATS, Network, attribute
from ..operators import LAYERS, QUANTIZERS, RESHAPES
from .layers import NARROWEST, skip_input

_EIGHT_BITS = (TensorProto.INT8, TensorProto.FLOAT8E4M3FN)
_ACTIVATIONS = {"Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "Gelu", "HardSwish", "BatchNormalization"}
_NEVER_QUANTISED = {"Softmax", "Gather", "Where"}
Fault = tuple[NodeProto, str]


def placement_faults(network: Network, weights_only: bool = False) -> list[Diagnostic]:
    faults: list[Fault] = []
    for node in network.nodes:
        if node.op_type.startswith(("QLinear", "DynamicQuantize")) or node.op_type.endswith("Integer"):
            faults.append((node, "is an integer operator, which TensorRT does not take"))
        elif node.op_type in QUANTIZERS:
            faults += _parameters(network, node)
            faults += _quantise(network, node) if node.op_type == "QuantizeLinear" else _dequantise(network, node)
        elif node.op_type in LAYERS and not weights_only:
            faults += _layer(network, node)
        elif node.op_type == "Add":
            faults += _residual(network, node)
        elif node.op_type == "Concat":
            faults += _concat(network, node)
    return [Diagnostic(f"{node.op_type} {node.name!r} {problem}", source_of(node)) for node, problem in faults]


def _is_dequantised(network: Network, tensor: str) -> bool:
    return stored_type(network, tensor) not in FLOATS and network.types.get(tensor) in FLOATS


def _parameters(network: Network, node: NodeProto) -> Iterator[Fault]:
    scale, zero = (network.constants.get(name) for name in (*node.input[1:], "")[:2])
    stored = node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]
    if network.types.get(stored) not in _EIGHT_BITS:
        yield node, "uses a type that is neither signed int8 nor fp8"
    if zero is not None and zero.astype(np.float32).any():
        yield node, "has a zero point that is not 0"
    if scale is None or not np.all(np.isfinite(scale) & (scale > 0)):
        yield node, "has a scale that is not a finite, positive constant"
    elif scale.size > 1 and weight_behind(network, node.input[0]) is None:
        yield node, "has a scale for each channel of an activation"


def _quantise(network: Network, node: NodeProto) -> Iterator[Fault]:
    twins = [user for user in network.consumers(node.input[0]) if user.op_type == "QuantizeLinear"]
    branching = any(other.op_type in ("If", "Loop") for other in network.nodes) if twins[1:] else False
    if twins[1:] and twins[0].name != node.name and not branching:
        yield node, "quantises a tensor that has a Q/DQ pair already"
    maker = network.producers.get(node.input[0])
    users = [u for dq in network.consumers(node.output[0]) for u in network.consumers(dq.output[0])]
    biases = [u for u in users if u.op_type == "Add" and any(name in network.constants for name in u.input)]
    if maker and maker.op_type in LAYERS and (biases or any(user.op_type in _ACTIVATIONS for user in users)):
        yield node, "stands between a layer and its bias or activation"


def _dequantise(network: Network, node: NodeProto) -> Iterator[Fault]:
    if node.input[0] in network.constants:
        if any(user.op_type != "DequantizeLinear" for user in network.consumers(node.input[0])):
            yield node, "shares its 8-bit constant with another operator"
    elif network.shapes.get(node.input[0]) == ():
        yield node, "quantises a scalar"
    for user in network.consumers(node.output[0]):
        if user.op_type in _NEVER_QUANTISED:
            yield node, f"feeds a {user.op_type}, which has no 8-bit kernel"
        scale = network.constants.get(node.input[1])
        weight = weight_behind(network, node.input[0])
        if user.op_type in LAYERS and user.input[1] == node.output[0] and weight is not None and scale is not None:
            first = user.op_type == "Conv" or attribute(user, "transB", 0)
            wanted = 0 if first else 1 if user.op_type == "ConvTranspose" else weight.ndim - 1
            if scale.size > 1 and attribute(node, "axis", 1) % weight.ndim != wanted:
                yield node, "has its scales along an axis that is not the output channels"


def _layer(network: Network, node: NodeProto) -> Iterator[Fault]:
    quantised = [_is_dequantised(network, name) for name in node.input[:2]]
    weight = weight_behind(network, node.input[1])
    if any(quantised) and not all(quantised):
        yield node, "has only one quantised input, so it computes in floating point"
    elif all(quantised) and weight is not None and weight.ndim > 1:
        if min(weight.shape[0], weight.shape[1] * attribute(node, "group", 1)) < NARROWEST:
            yield node, f"has under {NARROWEST} channels, too few to gain from 8 bits"
        pool = network.producers.get(node.input[0])
        while pool is not None and pool.op_type in QUANTIZERS | RESHAPES:
            pool = network.producers.get(pool.input[0])
        if pool is not None and pool.op_type == "AveragePool" and not _is_dequantised(network, pool.input[0]):
            yield pool, "feeds a quantised layer, and its own input is not quantised"


def _residual(network: Network, node: NodeProto) -> Iterator[Fault]:
    makers = (network.producers.get(name) for name in node.input)
    convs = [m.output[0] for m in makers if m and m.op_type.startswith("Conv") and _is_dequantised(network, m.input[0])]
    skip = skip_input(network, node, convs)
    if skip is not None and not _is_dequantised(network, node.input[skip]):
        yield node, "adds a skip connection that is not quantised to a quantised convolution"


def _concat(network: Network, node: NodeProto) -> Iterator[Fault]:
    def scales(tensor: str) -> list[float]:
        pairs = [*network.consumers(tensor), network.producers.get(tensor)]
        found = [network.constants.get(n.input[1]) for n in pairs if n is not None and n.op_type in QUANTIZERS]
        return [float(scale.max()) for scale in found if scale is not None]

    if (after := scales(node.output[0])) and any(set(scales(name)) - set(after) for name in node.input):
        yield node, "has different scales on its two sides"
