"""Evens out an activation's channels, which all share one scale, and leaves the difference to the weights.

Between convolutions the factors are folded into the layer before, at no cost (equalisation). Before a matrix product
they are a pointwise step that TensorRT fuses with the QuantizeLinear (smoothing), and each channel is centred too.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...graph.arrays import Array
from ...graph.builder import Builder
from ...graph.ir import Body, Node, Value, constant, remove_unused
from ...graph.operators import READERS
from ...graph.passes import run_pass
from ...graph.walking import consumers
from .layers import Layer, as_layer
from .statistics import Channels

STRENGTHS = (0.25, 0.5, 0.75)
WIDEST_RATIO = 32
"""A channel that was quiet on the samples is stretched no further than this: it may not be quiet on others."""
WORTHWHILE = 0.7
_AFTER_FEEDBACK = 0.25
"""About how much of the weights' rounding noise is left once their errors have been made to cancel."""
_PER_CHANNEL = {"Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Identity", "Add"}


def input_importance(layer: Layer, weight: Array) -> Array:
    """The sum of the squared weights that each input channel meets."""
    blocks = layer.blocks(weight)
    return np.asarray(np.einsum("goit,goit->gi", blocks, blocks).reshape(-1), np.float64)


def best_divisor(readers: Sequence[tuple[Layer, Channels]]) -> tuple[Array, float]:
    """The factors to divide the channels by, and the share of the layers' rounding noise that is left with them."""
    peak = np.max([channels.peak / max(channels.peak.max(), 1e-30) for _, channels in readers], axis=0)
    noises = [_Noise(layer, channels) for layer, channels in readers]
    reach = np.sqrt(np.mean([noise.importance / max(noise.importance.max(), 1e-30) for noise in noises], axis=0))
    peak, reach = np.maximum(peak, 1 / WIDEST_RATIO), np.maximum(reach, 1 / WIDEST_RATIO)
    candidates = [np.ones_like(peak), *(peak**strength / reach ** (1 - strength) for strength in STRENGTHS)]
    # The loudest channel keeps its size, so that nothing leaves the range of fp16.
    candidates = [divisor * (peak / divisor).max() for divisor in candidates]
    left = [float(np.mean([noise.at(divisor) / noise.plain for noise in noises])) for divisor in candidates]
    return candidates[int(np.argmin(left))], min(left)


def smoothing(readers: Sequence[Layer], seen: Channels) -> tuple[Array, Array] | None:
    """The shift and then the factor for each channel, as fp16 numbers. None where they would gain little."""
    if seen.peak.max() > np.finfo(np.float16).max:
        return None
    shift = ((seen.low + seen.high) / 2).astype(np.float16).astype(np.float32)
    centred = seen.moved(np.ones(1), shift)
    divisor, left = best_divisor([(layer, centred) for layer in readers])
    if left * centred.peak.max() ** 2 >= WORTHWHILE * seen.peak.max() ** 2:
        return None
    return shift, (1 / divisor).astype(np.float16).astype(np.float32)


class _Noise:
    """The variance that uniform rounding of both operands adds to a layer's outputs."""

    def __init__(self, layer: Layer, channels: Channels) -> None:
        weight = np.asarray(layer.weight, np.float32)
        self.layer, self.channels = layer, channels
        self.importance = input_importance(layer, weight)
        self.largest, self.kernel_size = np.abs(layer.blocks(weight)).max(3), layer.blocks(weight).shape[3]
        self.plain = self.at(np.ones(layer.inputs)) or 1.0

    def at(self, divisor: Array) -> float:
        of_input = (self.channels.peak / divisor).max() ** 2 * (self.importance @ divisor**2)
        steps = (self.largest * divisor.astype(np.float32).reshape(self.layer.groups, 1, -1)).max(2)
        power = (self.channels.power / divisor**2).reshape(self.layer.groups, -1).sum(1)
        return float(
            of_input + _AFTER_FEEDBACK * self.kernel_size * (np.square(steps, dtype=np.float64).sum(1) @ power)
        )


@dataclass
class _Stream:
    """Tensors whose channels can be scaled together, with the layers that write and read them."""

    tensors: set[Value] = field(default_factory=set)
    writers: dict[Node, Layer] = field(default_factory=dict)
    readers: dict[Node, Layer] = field(default_factory=dict)
    closed: bool = True


def equalise(graph: Body, layers: Collection[Layer], statistics: Mapping[str, Channels]) -> dict[str, Channels]:
    """Rescales weights, so that the graph computes the same with better balanced channels. Returns its statistics."""
    divisors: dict[str, Array] = {}
    touched: dict[Node, Layer] = {}
    for stream in _streams(layers):
        readers = [(layer, statistics.get(layer.input)) for layer in stream.readers.values()]
        measured = [(layer, seen) for layer, seen in readers if seen and len(seen.peak) == layer.inputs]
        names = [value.name for value in stream.tensors]
        widths = {len(statistics[name].peak) for name in names if name in statistics}
        if measured and len(widths) == 1:
            divisor, left = best_divisor(measured)
            if left < WORTHWHILE:
                divisors.update(dict.fromkeys(names, divisor))
                touched.update(stream.writers | stream.readers)

    def edit(node: Node, _: Builder) -> None:
        if layer := touched.get(node):
            into, out = divisors.get(layer.input), divisors.get(node.outputs[0].name)
            weight = layer.scaled(layer.weight, into, None if out is None else 1 / out).astype(layer.weight.dtype)
            old = node.inputs[1]
            node.inputs[1] = constant(weight, old.name)
            remove_unused([old.producer])
            if out is not None and (bias := node.input(2)):
                node.inputs[2] = constant((bias.array / out).astype(bias.dtype), bias.name)

    run_pass(graph, edit)
    return {name: seen.moved(divisors[name]) if name in divisors else seen for name, seen in statistics.items()}


def _streams(layers: Collection[Layer]) -> Iterator[_Stream]:
    seen: set[Value] = set()
    for layer in layers:
        if layer.is_conv and layer.node.inputs[0] not in seen:
            stream = _stream_around(layer.node.inputs[0])
            seen |= stream.tensors
            widths = {w.outputs for w in stream.writers.values()} | {r.inputs for r in stream.readers.values()}
            if stream.closed and len(widths) == 1:
                yield stream


def _stream_around(start: Value) -> _Stream:
    stream, waiting = _Stream(), [start]
    while waiting:
        tensor = waiting.pop()
        if tensor in stream.tensors:
            continue
        stream.tensors.add(tensor)
        writer = as_layer(tensor.producer) if tensor.producer else None
        if writer and writer.is_conv and all(value.is_constant for value in writer.node.inputs[2:] if value.name):
            stream.writers[writer.node] = writer
        elif tensor.producer and (sources := _scaled_inputs(tensor.producer)):
            waiting += sources
        else:
            stream.closed = False
        if tensor.is_output:
            stream.closed = False
        for user in consumers(tensor):
            reader, is_matrix = as_layer(user), len(tensor.facts.shape or ()) == 2
            if reader and tensor not in user.inputs[1:] and (reader.is_conv or is_matrix):
                stream.readers[user] = reader
            elif tensor in _scaled_inputs(user):
                waiting.append(user.outputs[0])
            elif user.op not in READERS:
                stream.closed = False
    return stream


def _scaled_inputs(node: Node) -> list[Value]:
    """The inputs of a node that treats each channel alone, and scales with it. Empty for any other node."""
    if node.op in _PER_CHANNEL:
        ranks = {len(value.facts.shape or ()) for value in node.inputs}
        return list(node.inputs) if len(ranks) == 1 and len(node.outputs) == 1 else []
    if node.op not in ("ReduceMean", "Flatten", "Reshape", "Squeeze"):
        return []
    before, after = node.inputs[0].facts.shape or (), node.outputs[0].facts.shape or ()
    if len(before) < 2 or len(after) < 2 or not isinstance(before[1], int) or before[1] != after[1]:
        return []
    if node.op == "ReduceMean":
        axes = node.input(1)
        keeps_channels = axes is not None and axes.is_constant and all(axes.array % len(before) > 1)
    else:
        keeps_channels = len(after) == 2 and set(before[2:]) == {1}
    return node.inputs[:1] if keeps_channels else []
