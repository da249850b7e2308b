"""Which layers can run in 8 bits, and which tensors must be quantised for TensorRT to fuse them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ...graph.arrays import Array
from ...graph.floats import is_floating
from ...graph.ir import Body, Node, Value
from ...graph.operators import LAYERS, RESHAPES
from ...graph.walking import before, consumers
from ...surgery.capabilities.halves import is_scaled_gemm

NARROWEST = 16
"""Below this many channels, 8-bit tensor cores are not used."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A Conv, ConvTranspose, MatMul or Gemm whose second input is a constant."""

    node: Node
    input: str
    weight: Array
    out_axis: int
    groups: int

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def is_conv(self) -> bool:
        return self.node.op.startswith("Conv")

    @property
    def inputs(self) -> int:
        return int(self.weight.shape[1 - self.out_axis]) * (self.groups if self.out_axis == 0 else 1)

    @property
    def outputs(self) -> int:
        return int(self.weight.shape[self.out_axis]) * (self.groups if self.out_axis == 1 else 1)

    def blocks(self, weight: Array) -> Array:
        """A view of a weight as [group, output, input, kernel position]."""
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


def output_axis(layer: Node, weight_rank: int) -> int:
    """Where its weight has the output channels."""
    if layer.op == "Conv" or layer.attrs.get("transB"):
        return 0
    return 1 if layer.op == "ConvTranspose" else weight_rank - 1


def as_layer(node: Node) -> Layer | None:
    if node.full_name not in LAYERS or not is_floating(node.inputs[0]) or node.inputs[0].is_constant:
        return None
    weight, transpose = node.inputs[1].const, node.inputs[1].made_by("Transpose")
    if transpose and transpose.inputs[0].is_constant:
        weight = transpose.inputs[0].array.transpose(transpose.attrs.get("perm"))
    if weight is None or not weight.size or node.attrs.get("transA"):
        return None
    if is_scaled_gemm(node) or (node.op == "MatMul" and weight.ndim != 2):
        return None
    return Layer(node, node.inputs[0].name, weight, output_axis(node, weight.ndim), node.attrs.get("group", 1))


def find_layers(graph: Body) -> list[Layer]:
    return [layer for node in graph.walk() if (layer := as_layer(node))]


def bias_add(result: Value) -> Node | None:
    """The Add of a constant, where nothing else reads this result."""
    add = result.users[0] if len(result.users) == 1 else None
    return add if add and add.op == "Add" and any(value.is_constant for value in add.inputs) else None


def is_wide_enough(layer: Layer, weights_only: bool) -> bool:
    """Whether 8 bits would be any faster. A product with one row gains only from smaller weights."""
    shape = layer.node.inputs[0].facts.shape
    one_row = not layer.is_conv and shape is not None and all(size == 1 for size in shape[:-1])
    return min(layer.inputs, layer.outputs) >= NARROWEST and (weights_only or not one_row)


def quantised_uses(graph: Body, layers: Collection[Layer], allowed: Collection[str]) -> list[tuple[Node, int]]:
    """The layers' own inputs, and those of the `allowed` residual Adds and average pools that fuse with them."""
    uses = [(layer.node, 0) for layer in layers]
    convs = {layer.node.outputs[0] for layer in layers if layer.is_conv}
    for node in graph.walk():
        if node.name in allowed and node.op == "Add" and (skip := skip_input(node, convs)) is not None:
            uses.append((node, skip))
    for layer in layers:
        pool = before(layer.node.inputs[0], RESHAPES).made_by("AveragePool")
        if pool and pool.name in allowed:
            uses.append((pool, 0))
    return uses


def skip_input(add: Node, convs: Collection[Value]) -> int | None:
    """TensorRT fuses Conv, Add and activation into one 8-bit kernel only if the Add's other input is 8-bit too."""
    branches = {
        index: value.producer
        for index, value in enumerate(add.inputs)
        if value.producer and value in convs and len(consumers(value)) == 1
    }
    if not branches or any(value.is_constant for value in add.inputs):
        return None
    first, second = (value.facts.shape for value in add.inputs)
    if first and second and [size == 1 for size in first] != [size == 1 for size in second]:
        return None
    # Where both are convolutions, the shortcut is the one whose input the other branch reads too.
    main = min(branches, key=lambda index: len(consumers(branches[index].inputs[0])))
    return 1 - main
