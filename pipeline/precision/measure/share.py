"""How much of a typed graph really computes in each precision."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ...config import Precision
from ...graph.arrays import Array
from ...graph.builder import Builder
from ...graph.floats import FP32, is_floating
from ...graph.ir import Body, Node, Value
from ...graph.operators import LAYERS, MOVES, QUANTIZERS, READERS
from ...graph.walking import before
from .measurements import Measurement, flat

_PRECISIONS: dict[str, Precision] = {"float16": "fp16", "bfloat16": "bf16", "float8_e4m3fn": "fp8"}
_PRECISIONS |= {"int8": "int8", "uint8": "int8"}


def stored(tensor: Value) -> Value:
    """What a DequantizeLinear made this tensor from, or else the tensor itself."""
    dequantize = before(tensor, ("Transpose", "Reshape")).made_by("DequantizeLinear")
    return dequantize.inputs[0] if dequantize else tensor


def _precision(tensor: Value) -> Precision:
    return _PRECISIONS.get(str(tensor.facts.dtype), "fp32")


def precision_of(node: Node) -> Precision:
    if node.op in LAYERS:
        first, second = (_precision(stored(value)) for value in node.inputs[:2])
        if first == second:
            return first
    return next((_precision(value) for value in (*node.outputs, *node.inputs) if is_floating(value)), "fp32")


def weight_behind(tensor: Value) -> Value | None:
    origin = before(tensor, (*QUANTIZERS, "Cast", "Transpose", "Reshape"))
    return origin if origin.is_constant else None


def weights_by_precision(graph: Body, as_stored: bool = False) -> Counter[str]:
    """How many of the layers' weights are computed with in each precision, or else stored in it."""
    counts: Counter[str] = Counter()
    for node in _layers(graph):
        for value in node.inputs[:2]:
            if weight := weight_behind(value):
                counts[_precision(stored(value)) if as_stored else precision_of(node)] += weight.array.size
    return counts


def nodes_by_precision(graph: Body) -> Counter[str]:
    """Those that do arithmetic."""
    floating = (node for node in graph.walk() if any(map(is_floating, node.outputs)))
    return Counter(precision_of(node) for node in floating if node.op not in MOVES | READERS | {"Cast"})


def share_of(counts: Counter[str], precision: Precision) -> float:
    return counts[precision] / counts.total() if counts.total() else 0.0


def _layers(graph: Body) -> list[Node]:
    return [node for node in graph.walk() if node.op in LAYERS]


def layer_sizes(graph: Body) -> dict[Any, Measurement]:
    """What `multiplications` needs to be measured."""
    wanted = {}
    for node in _layers(graph):
        if is_floating(node.inputs[0]):
            wanted[node.name, "results"] = Measurement(node.outputs[0].name, _size)
            wanted[node.name, "depth"] = Measurement(node.inputs[0].name, _last_size)
    return wanted


def _size(op: Builder, tensor: Value) -> Value:
    return op.cast(flat(op, op.Size(tensor)), FP32)


def _last_size(op: Builder, tensor: Value) -> Value:
    return op.cast(op.Shape(tensor, start=-1), FP32)


def multiplications(graph: Body, measured: Mapping[Any, Array]) -> Counter[str]:
    """The layers' multiplications in one call, by precision."""
    counts: Counter[str] = Counter()
    for node in _layers(graph):
        if (node.name, "results") in measured:
            depth, weight = measured[node.name, "depth"].max(initial=1), weight_behind(node.inputs[1])
            if weight and node.op == "Conv":
                depth = weight.array[0].size
            elif weight and node.op == "ConvTranspose":
                depth = weight.array[:, 0].size / node.attrs.get("group", 1) / math.prod(node.attrs.get("strides", ()))
            counts[precision_of(node)] += int(measured[node.name, "results"].sum() * depth)
    return counts
