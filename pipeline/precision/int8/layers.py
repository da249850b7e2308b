"""Which layers can run in 8 bits, and which tensors must be quantised for TensorRT to fuse them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from ...graph.arrays import Array
from ..network import FLOATS, Network, attribute
from ..operators import LAYERS, RESHAPES

NARROWEST = 16
"""Below this many channels, 8-bit tensor cores are not used."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A Conv, ConvTranspose, MatMul or Gemm whose second input is a constant."""

    node: NodeProto
    weight: Array
    out_axis: int
    groups: int

    @property
    def name(self) -> str:
        return str(self.node.name)

    @property
    def input(self) -> str:
        return str(self.node.input[0])

    @property
    def is_conv(self) -> bool:
        return bool(self.node.op_type.startswith("Conv"))

    @property
    def inputs(self) -> int:
        return int(self.weight.shape[1 - self.out_axis]) * (self.groups if self.out_axis == 0 else 1)

    @property
    def outputs(self) -> int:
        return int(self.weight.shape[self.out_axis]) * (self.groups if self.out_axis == 1 else 1)

    def blocks(self, weight: Array) -> Array:
        """A view of a weight as [group, output, input, tap]."""
        grouped = weight.reshape(self.groups, weight.shape[0] // self.groups, weight.shape[1], -1)
        return grouped if self.out_axis == 0 else grouped.swapaxes(1, 2)

    def scaled(self, weight: Array, inputs: Array | None = None, outputs: Array | None = None) -> Array:
        """A copy of a weight in fp32, with each input and output channel multiplied by its factor."""
        result = np.array(weight, np.float32, order="C")
        blocks = self.blocks(result)
        if inputs is not None:
            blocks *= inputs.reshape(self.groups, 1, -1, 1).astype(np.float32)
        if outputs is not None:
            blocks *= outputs.reshape(self.groups, -1, 1, 1).astype(np.float32)
        return result


def is_scaled_gemm(node: NodeProto) -> bool:
    return node.op_type == "Gemm" and any(attribute(node, name, 1.0) != 1 for name in ("alpha", "beta"))


def as_layer(network: Network, node: NodeProto) -> Layer | None:
    if node.op_type not in LAYERS or node.domain or network.types.get(node.input[0]) not in FLOATS:
        return None
    weight, maker = network.constants.get(node.input[1]), network.producers.get(node.input[1])
    if maker is not None and maker.op_type == "Transpose" and maker.input[0] in network.constants:
        weight = network.constants[maker.input[0]].transpose(attribute(maker, "perm"))
    if weight is None or not weight.size or node.input[0] in network.constants or attribute(node, "transA", 0):
        return None
    if is_scaled_gemm(node) or (node.op_type == "MatMul" and weight.ndim != 2):
        return None
    first = node.op_type == "Conv" or attribute(node, "transB", 0)
    return Layer(node, weight, 0 if first else 1, attribute(node, "group", 1))


def find_layers(network: Network) -> list[Layer]:
    return [layer for node in network.nodes if (layer := as_layer(network, node))]


def is_wide_enough(network: Network, layer: Layer, weights_only: bool) -> bool:
    """Whether 8 bits would be any faster. A product with one row gains only from smaller weights."""
    shape = network.shapes.get(layer.input)
    one_row = not layer.is_conv and shape is not None and all(size == 1 for size in shape[:-1])
    return min(layer.inputs, layer.outputs) >= NARROWEST and (weights_only or not one_row)


@dataclass(frozen=True)
class Use:
    """One input of one node, which is to read a quantised tensor."""

    node: str
    index: int
    tensor: str


def quantised_uses(network: Network, layers: Collection[Layer], allowed: Collection[str]) -> list[Use]:
    """The layers' own inputs, and those of the `allowed` residual Adds and average pools that fuse with them."""
    uses = [Use(layer.name, 0, layer.input) for layer in layers]
    convs = {layer.node.output[0] for layer in layers if layer.is_conv}
    for node in network.nodes:
        if node.name in allowed and node.op_type == "Add" and (skip := skip_input(network, node, convs)) is not None:
            uses.append(Use(node.name, skip, node.input[skip]))
    for layer in layers:
        pool = _past(network, layer.input, RESHAPES)
        if pool is not None and pool.name in allowed and pool.op_type == "AveragePool":
            uses.append(Use(pool.name, 0, pool.input[0]))
    return list(dict.fromkeys(uses))


def _past(network: Network, tensor: str, operators: Collection[str]) -> NodeProto | None:
    node = network.producers.get(tensor)
    while node is not None and node.op_type in operators:
        node = network.producers.get(node.input[0])
    return node


def skip_input(network: Network, add: NodeProto, convs: Collection[str]) -> int | None:
    """TensorRT fuses Conv, Add and activation into one 8-bit kernel only if the Add's other input is 8-bit too."""
    branches = [i for i, name in enumerate(add.input) if name in convs and len(network.consumers(name)) == 1]
    if not branches or any(name in network.constants for name in add.input):
        return None
    shapes = [network.shapes.get(name) for name in add.input]
    if shapes[0] and shapes[1] and [size == 1 for size in shapes[0]] != [size == 1 for size in shapes[1]]:
        return None
    # Where both are convolutions, the shortcut is the one whose input the other branch reads too.
    main = min(branches, key=lambda i: len(network.consumers(network.producers[add.input[i]].input[0])))
    return 1 - main
