"""Evens out an activation's channels, which all share one scale, and leaves the difference to the weights.

Between convolutions the factors are folded into the layer before, at no cost (equalisation). Before a matrix product
they are a pointwise step that TensorRT fuses with the QuantizeLinear (smoothing), and each channel is centred too.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto

from ...graph.arrays import Array
from ..network import Network
from ..operators import READERS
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
        self.largest, self.taps = np.abs(layer.blocks(weight)).max(3), layer.blocks(weight).shape[3]
        self.plain = self.at(np.ones(layer.inputs)) or 1.0

    def at(self, divisor: Array) -> float:
        of_input = (self.channels.peak / divisor).max() ** 2 * (self.importance @ divisor**2)
        steps = (self.largest * divisor.astype(np.float32).reshape(self.layer.groups, 1, -1)).max(2)
        power = (self.channels.power / divisor**2).reshape(self.layer.groups, -1).sum(1)
        return float(of_input + _AFTER_FEEDBACK * self.taps * (np.square(steps, dtype=np.float64).sum(1) @ power))


@dataclass
class _Stream:
    """Tensors whose channels can be scaled together, with the layers that write and read them."""

    tensors: set[str] = field(default_factory=set)
    writers: dict[str, Layer] = field(default_factory=dict)
    readers: dict[str, Layer] = field(default_factory=dict)
    closed: bool = True


def equalised(
    network: Network, layers: Collection[Layer], statistics: Mapping[str, Channels]
) -> tuple[Network, dict[str, Channels]]:
    """A network that computes the same with better balanced channels, and its statistics."""
    divisors: dict[str, Array] = {}
    touched: dict[str, Layer] = {}
    for stream in _streams(network, layers):
        readers = [(layer, statistics.get(layer.input)) for layer in stream.readers.values()]
        measured = [(layer, seen) for layer, seen in readers if seen and len(seen.peak) == layer.inputs]
        widths = {len(statistics[name].peak) for name in stream.tensors if name in statistics}
        if measured and len(widths) == 1:
            divisor, left = best_divisor(measured)
            if left < WORTHWHILE:
                divisors.update(dict.fromkeys(stream.tensors, divisor))
                touched.update({**stream.writers, **stream.readers})
    result = network.copy()
    for node in result.nodes:
        if layer := touched.get(node.name):
            into, out = divisors.get(node.input[0]), divisors.get(node.output[0])
            weight = layer.scaled(layer.weight, into, None if out is None else 1 / out).astype(layer.weight.dtype)
            node.input[1] = result.add_constant(f"{node.name}/weight", weight)
            if out is not None and node.input[2:] and node.input[2]:
                bias = network.constants[node.input[2]]
                node.input[2] = result.add_constant(f"{node.name}/bias", (bias / out).astype(bias.dtype))
    moved = {name: seen.moved(divisors[name]) for name, seen in statistics.items() if name in divisors}
    return Network(result.model, result.used_constants(), result.types, result.shapes), {**statistics, **moved}


def _streams(network: Network, layers: Collection[Layer]) -> Iterator[_Stream]:
    seen: set[str] = set()
    for layer in layers:
        if layer.is_conv and layer.input not in seen:
            stream = _stream_around(network, layer.input)
            seen |= stream.tensors
            widths = {w.outputs for w in stream.writers.values()} | {r.inputs for r in stream.readers.values()}
            if stream.closed and len(widths) == 1:
                yield stream


def _stream_around(network: Network, start: str) -> _Stream:
    stream, waiting = _Stream(), [start]
    while waiting:
        tensor = waiting.pop()
        if tensor in stream.tensors:
            continue
        stream.tensors.add(tensor)
        maker = network.producers.get(tensor)
        writer = None if maker is None else as_layer(network, maker)
        if writer and writer.is_conv and all(name in network.constants for name in writer.node.input[2:] if name):
            stream.writers[writer.name] = writer
        elif maker is not None and (sources := _scaled_inputs(network, maker)):
            waiting += sources
        else:
            stream.closed = False
        stream.closed &= tensor not in network.results
        for user in network.consumers(tensor):
            reader = as_layer(network, user)
            flat = len(network.shapes.get(tensor, ())) == 2
            if reader and list(user.input).count(tensor) == 1 and reader.input == tensor and (reader.is_conv or flat):
                stream.readers[reader.name] = reader
            elif tensor in _scaled_inputs(network, user):
                waiting.append(user.output[0])
            elif user.op_type not in READERS:
                stream.closed = False
    return stream


def _scaled_inputs(network: Network, node: NodeProto) -> list[str]:
    """The inputs of a node that treats each channel alone, and scales with it. Empty for any other node."""
    if not node.input:
        return []
    before, after = network.shapes.get(node.input[0], ()), network.shapes.get(node.output[0], ())
    same_channels = len(before) > 1 and len(after) > 1 and before[1] is not None and before[1] == after[1]
    if node.op_type in _PER_CHANNEL:
        ranks = {len(network.shapes.get(name, ())) for name in node.input}
        return list(node.input) if len(ranks) == 1 and len(node.output) == 1 else []
    if node.op_type == "ReduceMean" and same_channels and node.input[1:] and node.input[1] in network.constants:
        return [node.input[0]] if all(network.constants[node.input[1]] % len(before) > 1) else []
    if node.op_type in ("Flatten", "Reshape", "Squeeze") and len(after) == 2 and set(before[2:]) == {1}:
        return [node.input[0]] if same_channels else []
    return []
