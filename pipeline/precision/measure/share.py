"""How much of a typed graph really computes in each precision."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from onnx import NodeProto, TensorProto

from ...config import Precision
from ...graph.arrays import Array
from ..network import BFLOAT16, FLOAT, FLOAT16, FLOATS, Network, attribute
from ..operators import LAYERS, MOVES, QUANTIZERS, READERS
from .taps import Measure, Probe

_NAMES: dict[int, Precision] = {FLOAT16: "fp16", BFLOAT16: "bf16", TensorProto.FLOAT8E4M3FN: "fp8"}
_NAMES |= {TensorProto.INT8: "int8", TensorProto.UINT8: "int8"}


def stored_type(network: Network, tensor: str) -> int:
    """The type behind a DequantizeLinear, or else the tensor's own."""
    maker = network.producers.get(tensor)
    while maker is not None and maker.op_type in ("Transpose", "Reshape"):
        maker = network.producers.get(maker.input[0])
    quantised = maker is not None and maker.op_type == "DequantizeLinear"
    return network.types.get(maker.input[0] if maker is not None and quantised else tensor, FLOAT)


def precision_of(network: Network, node: NodeProto) -> Precision:
    if node.op_type in LAYERS and stored_type(network, node.input[0]) == stored_type(network, node.input[1]):
        return _NAMES.get(stored_type(network, node.input[0]), "fp32")
    types = (network.types.get(name) for name in (*node.output, *node.input))
    return _NAMES.get(next((element for element in types if element in FLOATS), FLOAT) or FLOAT, "fp32")


def weight_behind(network: Network, tensor: str) -> Array | None:
    while tensor not in network.constants:
        maker = network.producers.get(tensor)
        if maker is None or maker.op_type not in QUANTIZERS | {"Cast", "Transpose", "Reshape"}:
            return None
        tensor = maker.input[0]
    return network.constants[tensor]


def has_weights(network: Network) -> bool:
    layers = (node for node in network.nodes if node.op_type in LAYERS)
    return any(weight_behind(network, name) is not None for node in layers for name in node.input[:2])


def weight_share(network: Network, precision: Precision, stored: bool = False) -> float:
    """Of the layers' weights, those whose layer computes in this precision, or that are `stored` in it.

    A graph with no weights is counted by its arithmetic nodes.
    """
    sizes: Counter[str] = Counter()
    for node in network.nodes:
        for name in node.input[:2] if node.op_type in LAYERS else ():
            if (weight := weight_behind(network, name)) is not None:
                sizes[_NAMES.get(stored_type(network, name), "fp32") if stored else precision_of(network, node)] += (
                    weight.size
                )
    if not sizes:
        floating = (n for n in network.nodes if any(network.types.get(name) in FLOATS for name in n.output))
        sizes.update(precision_of(network, n) for n in floating if n.op_type not in MOVES | READERS | {"Cast"})
    return sizes[precision] / sizes.total() if sizes.total() else 0.0


def work_taps(network: Network) -> dict[Any, tuple[str, Measure]]:
    """What `multiplications` needs to be measured."""
    taps: dict[Any, tuple[str, Measure]] = {}
    for node in network.nodes:
        if node.op_type in LAYERS and network.types.get(node.input[0]) in FLOATS:
            taps[node.name, "results"] = (node.output[0], _size)
            taps[node.name, "depth"] = (node.input[0], _last_size)
    return taps


def _size(probe: Probe, tensor: str) -> str:
    return probe("Cast", probe.flat(probe("Size", tensor)), to=FLOAT)


def _last_size(probe: Probe, tensor: str) -> str:
    return probe("Cast", probe("Shape", tensor, start=-1), to=FLOAT)


def multiplications(network: Network, measured: Mapping[Any, Array]) -> Counter[str]:
    """The layers' multiplications in one call, by precision."""
    counts: Counter[str] = Counter()
    for node in network.nodes:
        if (node.name, "results") in measured:
            depth, weight = measured[node.name, "depth"].max(initial=1), weight_behind(network, node.input[1])
            if weight is not None and node.op_type == "Conv":
                depth = weight[0].size
            elif weight is not None and node.op_type == "ConvTranspose":
                depth = weight[:, 0].size / attribute(node, "group", 1)
                for stride in attribute(node, "strides", ()):
                    depth /= stride
            counts[precision_of(network, node)] += int(measured[node.name, "results"].sum() * depth)
    return counts
