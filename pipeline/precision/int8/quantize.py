"""Writes QuantizeLinear and DequantizeLinear around the chosen layers."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

import numpy as np

from ...graph.arrays import Array
from ...graph.builder import Builder
from ...graph.ir import Body, Node, Value, constant, remove_unused
from ...graph.passes import insert_after, run_pass, shared
from .calibrate import Activation, Calibration, Weights
from .grid import Grid
from .layers import Layer, bias_add, find_layers, quantised_uses


def quantise(graph: Body, calibration: Calibration, names: Collection[str], allowed: Collection[str]) -> set[str]:
    """Puts these layers in 8 bits, and returns the names of the new nodes. Only `allowed` nodes fuse with them."""
    layers = {layer.node: layer for layer in find_layers(graph) if layer.name in names}
    uses = set(quantised_uses(graph, layers.values(), allowed))

    def edit(node: Node, op: Builder) -> None:
        for index, value in enumerate(node.inputs):
            activation = calibration.activations.get(value.name)
            # Only a layer can undo the smoothing of its input.
            if (node, index) in uses and activation and (activation.factor is None or node in layers):
                node.inputs[index] = shared(op, value, partial(_activation, op, value, activation, calibration.grid))
        if layer := layers.get(node):
            weights, transpose = calibration.weights[layer.name], node.inputs[1].producer
            node.inputs[1] = _weight(op, layer, weights)
            remove_unused([transpose])
            if weights.offset is not None:
                _add_offset(op, layer, weights.offset, calibration.activations[layer.input].shift is not None)

    return {node.name for node in run_pass(graph, edit)}


def _activation(op: Builder, tensor: Value, activation: Activation, grid: Grid) -> Value:
    dtype = tensor.dtype
    if activation.shift is not None and activation.factor is not None:
        tensor = op.Mul(op.Sub(tensor, activation.shift), activation.factor)
    scale, zero = op.constant(activation.scale, dtype), op.constant(0, grid.dtype)
    return op.DequantizeLinear(op.QuantizeLinear(tensor, scale, zero), scale, zero)


def _weight(op: Builder, layer: Layer, weights: Weights) -> Value:
    values = constant(weights.values, layer.node.inputs[1].name)
    scale = op.constant(weights.scale, layer.node.inputs[0].dtype)
    return op.DequantizeLinear(values, scale, np.zeros(len(weights.scale), values.dtype), axis=layer.out_axis)


def _add_offset(op: Builder, layer: Layer, offset: Array, is_shifted: bool) -> None:
    """Folds the offset into the layer's bias. Where there is none to take it, only a shift is worth a new Add."""
    node, result = layer.node, layer.node.outputs[0]
    bias = node.input(2)
    if node.op != "MatMul" and bias is None:
        if len(node.inputs) > 2:
            node.inputs.pop()
        node.inputs.append(op.constant(offset, result.dtype))
    elif bias and bias.is_constant:
        _add_to_constant(node, bias, offset)
    elif not layer.is_conv and (add := bias_add(result)):
        _add_to_constant(add, next(value for value in add.inputs if value.is_constant), offset)
    elif is_shifted:
        insert_after(result, lambda shifted: op.Add(shifted, offset))


def _add_to_constant(node: Node, bias: Value, offset: Array) -> None:
    node.inputs[node.inputs.index(bias)] = constant((bias.array + offset).astype(bias.dtype), bias.name)
