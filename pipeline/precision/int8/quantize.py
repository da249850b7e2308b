"""Writes QuantizeLinear and DequantizeLinear around the chosen layers."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator

import numpy as np
from onnx import NodeProto

from ...graph.arrays import Array
from ..network import FLOAT, Network, Scope, make_node, numpy_type, rewrite
from .calibrate import Calibration
from .grid import Grid
from .layers import Layer, quantised_uses


def quantised(
    calibration: Calibration, grid: Grid, names: Collection[str], allowed: Collection[str]
) -> tuple[Network, set[str]]:
    """The network with these layers in 8 bits, and the names of the new nodes. Only `allowed` nodes fuse with them."""
    writer = _Writer(calibration, grid, names, allowed)
    rewrite(writer.network.model.graph, writer.replace)
    return writer.network, writer.added


class _Writer:
    def __init__(self, calibration: Calibration, grid: Grid, names: Collection[str], allowed: Collection[str]) -> None:
        self.calibration, self.grid, self.source = calibration, grid, calibration.network
        self.network = self.source.copy()
        self.layers = {name: layer for name, layer in calibration.layers.items() if name in names}
        uses = quantised_uses(self.source, self.layers.values(), allowed)
        self.uses = {(use.node, use.index) for use in uses if use.tensor in calibration.activations}
        self.added: set[str] = set()
        self.offsets: dict[str, tuple[int, Array]] = {}
        """For each Add of a bias that takes a layer's offset: which input the bias is, and the offset."""
        transposes = (self.source.producers.get(layer.node.input[1]) for layer in self.layers.values())
        self.idle = {
            node.name
            for node in transposes
            if node and all(user.name in self.layers for user in self.source.consumers(node.output[0]))
            if node.output[0] not in self.source.results
        }

    def replace(self, node: NodeProto, scope: Scope) -> Iterator[NodeProto]:
        if node.name in self.idle:
            return
        for index, name in enumerate(node.input):
            plain = name in self.calibration.activations and self.calibration.activations[name].factor is None
            if (node.name, index) in self.uses and (plain or node.name in self.layers):
                if name not in scope:
                    scope[name] = yield from self.activation(name, node)
                node.input[index] = scope[name]
        if node.name in self.offsets:
            self.add_to_constant(node, *self.offsets[node.name])
        if layer := self.layers.get(node.name):
            yield from self.layer(layer, node)
        else:
            yield node

    def activation(self, tensor: str, user: NodeProto) -> Generator[NodeProto, None, str]:
        plan, element = self.calibration.activations[tensor], self.source.types[tensor]
        stem = f"{tensor}/q{len(self.added)}"
        for op, name, values in (("Sub", "shift", plan.shift), ("Mul", "factor", plan.factor)):
            if values is not None:
                yield self.node(op, [tensor, self.constant(f"{stem}/{name}", values, element)], f"{stem}/{op}", user)
                tensor = f"{stem}/{op}"
        scale = self.constant(f"{stem}/scale", plan.scale, element)
        zero = self.network.add_constant(f"zero/{self.grid.dtype}", np.zeros((), self.grid.dtype))
        yield self.node("QuantizeLinear", [tensor, scale, zero], stem, user, self.network.types[zero])
        yield self.node("DequantizeLinear", [stem, scale, zero], f"{stem}/dq", user, element)
        return f"{stem}/dq"

    def layer(self, layer: Layer, node: NodeProto) -> Iterator[NodeProto]:
        weights, element = self.calibration.weights[layer.name], self.source.types[layer.input]
        inputs = [
            self.network.add_constant(f"{layer.name}/q", weights.values),
            self.constant(f"{layer.name}/scale", weights.scale, element),
            self.network.add_constant(f"{layer.name}/zero", np.zeros(len(weights.scale), self.grid.dtype)),
        ]
        yield self.node("DequantizeLinear", inputs, f"{layer.name}/dq", node, element, axis=layer.out_axis)
        node.input[1] = f"{layer.name}/dq"
        extra = [] if weights.offset is None else self.place_offset(layer, node, weights.offset)
        yield node
        yield from extra

    def place_offset(self, layer: Layer, node: NodeProto, offset: Array) -> list[NodeProto]:
        """Fold the offset into the layer's bias. Returns the Add that holds it, where there is no bias to take it."""
        result, element = node.output[0], self.source.types[layer.input]
        if node.op_type != "MatMul" and not (node.input[2:] and node.input[2]):
            node.input[:] = [*node.input[:2], self.constant(f"{node.name}/offset", offset, element)]
            return []
        if node.op_type != "MatMul" and node.input[2] in self.source.constants:
            self.add_to_constant(node, 2, offset)
            return []
        users = self.source.consumers(result)
        if not layer.is_conv and len(users) == 1 and users[0].op_type == "Add" and result not in self.source.results:
            index = 1 - list(users[0].input).index(result)
            if users[0].input[index] in self.source.constants:
                self.offsets[users[0].name] = (index, offset)
                return []
        if self.calibration.activations[layer.input].shift is None:
            return []
        node.output[0] = f"{result}/shifted"
        self.network.types[node.output[0]] = element
        return [self.node("Add", [node.output[0], self.constant(f"{node.name}/offset", offset, element)], result, node)]

    def add_to_constant(self, node: NodeProto, index: int, offset: Array) -> None:
        bias = self.source.constants[node.input[index]]
        node.input[index] = self.network.add_constant(f"{node.name}/offset", (bias + offset).astype(bias.dtype))

    def constant(self, name: str, value: Array, element: int) -> str:
        return self.network.add_constant(name, value.astype(numpy_type(element)))

    def node(
        self, op: str, inputs: list[str], output: str, beside: NodeProto, element: int = 0, **fields: int
    ) -> NodeProto:
        self.network.types[output] = element or self.network.types.get(inputs[0], FLOAT)
        node = make_node(op, inputs, output, beside, **fields)
        self.added.add(node.name)
        return node
