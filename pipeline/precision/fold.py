"""Folds batch norms, frozen ones too, into the layer before them.

TensorRT would do so itself in fp32. In 16 bits it would first see each variance rounded, and in 8 bits a norm between
a convolution and its residual Add hides the block from the placement rules and from equalisation.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from onnx import NodeProto

from ..graph.arrays import Array
from .int8.layers import Layer, find_layers
from .network import FLOAT, Network, Scope, attribute, rewrite


def with_norms_folded(network: Network, kept: Mapping[str, str]) -> Network:
    """A node that the config keeps in another precision than its layer is left alone."""
    result, gone = network.copy(), set()
    edits: dict[str, tuple[list[str], str]] = {}
    for layer in find_layers(network):
        bias = layer.node.input[2] if layer.node.input[2:] else ""
        if not layer.is_conv or network.types[layer.input] != FLOAT or (bias and bias not in network.constants):
            continue
        tensor, gain = layer.node.output[0], np.ones(layer.outputs)
        offset = network.constants[bias].astype(np.float64) if bias else np.zeros(layer.outputs)
        while len(users := network.consumers(tensor)) == 1 and tensor not in network.results:
            step = _per_channel(network, users[0], tensor, layer)
            if step is None or kept.get(users[0].name, kept.get(layer.name)) != kept.get(layer.name):
                break
            tensor, gain, offset = users[0].output[0], gain * step[0], offset * step[0] + step[1]
            gone.add(users[0].name)
        if tensor != layer.node.output[0]:
            weight = result.add_constant(f"{layer.name}/weight", layer.scaled(layer.weight, outputs=gain))
            bias = result.add_constant(f"{layer.name}/bias", offset.astype(np.float32))
            edits[layer.name] = [layer.input, weight, bias], tensor

    def replace(node: NodeProto, scope: Scope) -> Iterator[NodeProto]:
        if node.name in edits:
            node.input[:], node.output[0] = edits[node.name]
        if node.name not in gone:
            yield node

    rewrite(result.model.graph, replace)
    return Network(result.model, result.used_constants(), result.types, result.shapes) if edits else network


def _per_channel(network: Network, node: NodeProto, tensor: str, layer: Layer) -> tuple[Array, Array] | None:
    """The gain and the offset of a node that does nothing else to each channel."""
    others = [network.constants.get(name) for name in node.input if name != tensor]
    values = [value.astype(np.float64) for value in others if value is not None]
    if not values or len(values) < len(others) or not all(np.isfinite(value).all() for value in values):
        return None
    if node.op_type == "BatchNormalization" and len(node.output) == 1 and len(values) == 4:
        gain = values[0] / np.sqrt(values[3] + attribute(node, "epsilon", 1e-5))
        return gain, values[1] - values[2] * gain
    shape = (1,) * (layer.weight.ndim - values[0].ndim) + values[0].shape
    if node.op_type not in ("Mul", "Add") or shape != (1, layer.outputs, *[1] * (layer.weight.ndim - 2)):
        return None
    value = values[0].reshape(-1)
    return (value, np.zeros(1)) if node.op_type == "Mul" else (np.ones(1), value)
