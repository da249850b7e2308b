"""Decides which nodes stay in fp32 when a graph goes to 16 bits, and says why."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache

import ml_dtypes
import numpy as np
import onnx
from onnx import NodeProto

from ..int8.layers import is_scaled_gemm
from ..network import BFLOAT16, FLOAT, FLOAT16, Network, attribute, bodies, numpy_type, reads
from ..operators import COMPARISONS, HEAVY, MOVES, NORMS, QUANTIZERS, READERS, SELECTIONS, SUMS
from .ranges import Ranges

HEADROOM = 4
"""How far below the type's largest number the measured values must stay."""
UNSUPPORTED = "no 16-bit form"
Reasons = dict[str, str]
"""Why each node that stays in fp32 does so, by its name."""

_TYPE_NAMES = {FLOAT16: "tensor(float16)", BFLOAT16: "tensor(bfloat16)"}
_ALWAYS_FP32 = {"Range", "EyeLike", "NonMaxSuppression", "CastLike", "Bernoulli", "Multinomial", "DFT", "STFT", "Det"}
_ALWAYS_FP32 |= {"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "OneHot", "Constant"}
_FP32_CONSTANTS = {"GRU", "RNN", "Celu", "IsInf", "Shrink", "LpPool"}
"""The parser of TensorRT 10 builds these around fp32 constants, which a strongly typed network does not convert."""
_NO_BF16 = {"HardSwish", "Mish", "Mean", "GlobalLpPool", "LpNormalization", "InstanceNormalization"}
_NO_BF16 |= {"ConvTranspose", "DeformConv", "GridSample", "RoiAlign", "NonZero", "LSTM"}
"""TensorRT-RTX 1.7 fails on these in bf16, or the parser of TensorRT 10 refuses them."""
_POSITIONS = {"GridSample": [1], "RoiAlign": [1], "Resize": [1, 2], "Range": [0, 1, 2], "NonMaxSuppression": [0, 1]}
_POSITIONS |= {"Floor": [0], "Ceil": [0], "Round": [0], "Mod": [0, 1], "AffineGrid": [0], "DeformConv": [2]}
_FEATURES = HEAVY | NORMS | {"Softmax"}
"""Whatever these compute is a feature, whichever way it is used later."""


def stays_fp32(network: Network, half: int, ranges: Ranges) -> Reasons:
    reasons: Reasons = {}
    found: list[Iterable[tuple[NodeProto, str]]] = [
        ((node, UNSUPPORTED) for node in network.nodes if not _has_half_form(network, node, half)),
        ((node, "quantised in training") for node in _quantised(network)),
        _out_of_range(network, half, ranges),
        ((node, "mask") for node in _mask_builders(network, ranges)),
        ((node, "size or coordinate arithmetic") for node in _coordinates(network, half, ranges)),
        ((node, "reduction") for node in _reductions(network)),
        ((node, "post-processing") for node in _post_processing(network)),
    ]
    for node, reason in (pair for pairs in found for pair in pairs):
        if network.floats((*node.input, *node.output)) and node.op_type not in READERS:
            reasons.setdefault(node.name, reason)
    return reasons


@cache
def half_slots(op: str, opset: int, half: int) -> tuple[tuple[bool, ...], tuple[bool, ...]] | None:
    """Which inputs and outputs of an operator turn to 16 bits together. The last of each repeats."""
    try:
        schema = onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None
    allowed = {c.type_param_str for c in schema.type_constraints if _TYPE_NAMES[half] in c.allowed_type_strs}
    inputs = [slot.type_str in allowed and (op, slot.name) != ("Resize", "roi") for slot in schema.inputs]
    outputs = [slot.type_str in allowed and slot.name not in ("Mean", "InvStdDev") for slot in schema.outputs]
    return (tuple(inputs), tuple(outputs)) if allowed else None


def _has_half_form(network: Network, node: NodeProto, half: int) -> bool:
    if node.domain not in ("", "ai.onnx") or bodies(node) or node.op_type in _ALWAYS_FP32:
        return False
    if _has_fp32_constants(node) or (half == BFLOAT16 and node.op_type in _NO_BF16):
        return False
    known = all(name in network.types for name in (*node.input, *node.output) if name)
    return known and half_slots(node.op_type, network.opset, half) is not None


def _has_fp32_constants(node: NodeProto) -> bool:
    if node.op_type == "LSTM":
        lengths, *states = (*node.input[4:], "", "", "")[:3]
        return bool(lengths) or not all(states)
    return is_scaled_gemm(node) or node.op_type in _FP32_CONSTANTS


def _quantised(network: Network) -> Iterator[NodeProto]:
    """Rounding a trained scale would move its grid, and a cast after a DequantizeLinear would stop the fusion."""
    for node in network.nodes:
        makers = [network.producers.get(name) for name in node.input]
        if node.op_type in QUANTIZERS or any(maker and maker.op_type == "DequantizeLinear" for maker in makers):
            yield node


def _out_of_range(network: Network, half: int, ranges: Ranges) -> Iterator[tuple[NodeProto, str]]:
    limits = ml_dtypes.finfo(numpy_type(half))
    largest, smallest = float(limits.max) / HEADROOM, float(limits.smallest_normal)
    guards: set[str] = set()
    for node in network.nodes:
        tensors = network.floats((*node.input, *node.output))
        peaks = [ranges.peaks.get(name) for name in tensors]
        # An epsilon matters up to the division or logarithm that it protects.
        tiny = any(0 < ranges.peaks.get(name, 0) < smallest for name in _operands(network, node))
        guarded = tiny or not guards.isdisjoint(node.input)
        if guarded and node.op_type in {"Add", "Max", "Clip", "Where", "Sqrt", "Reciprocal", "Expand", "Unsqueeze"}:
            guards.update(node.output)
        masked = not ranges.masks.tensors.isdisjoint(node.input)
        if None in peaks:
            yield node, "not run on any sample"
        elif (peak := max(filter(None, peaks), default=0)) > largest:
            yield node, f"overflow: values reach {peak:.3g}"
        elif masked and node.op_type != "Softmax" and ranges.masks.tensors.isdisjoint(node.output):
            yield node, "overflow: reads a mask"
        elif guarded and (tiny or node.op_type not in _FEATURES):
            yield node, "underflow"


def _operands(network: Network, node: NodeProto) -> list[str]:
    """The tensors whose smallness matters: a bias that flushes to zero does no harm."""
    return network.floats((*node.input[: 2 if node.op_type in _FEATURES else None], *node.output))


def _mask_builders(network: Network, ranges: Ranges) -> Iterator[NodeProto]:
    """The nodes that make a mask, up to where it meets the scores. In 16 bits they could multiply -inf by 0."""
    masks, scores = ranges.masks.tensors, _downstream(network, lambda node: node.op_type in HEAVY)
    for node in network.nodes:
        if not masks.isdisjoint(node.output):
            joins = node.op_type in MOVES | {"Add"} and not scores.isdisjoint(network.floats(node.input))
            if not joins:
                yield node


def _downstream(network: Network, starts: Callable[[NodeProto], bool]) -> set[str]:
    """The tensors whose values depend on those of a starting node."""
    tensors: set[str] = set()
    for node in network.nodes:
        if starts(node) or bodies(node) or (node.op_type not in READERS and not tensors.isdisjoint(node.input)):
            tensors.update(node.output)
    return tensors


def _upstream(network: Network, tensors: list[str], passes: Callable[[NodeProto], bool]) -> Iterator[NodeProto]:
    seen = set()
    while tensors:
        node = network.producers.get(tensors.pop())
        if node is not None and node.name not in seen and passes(node):
            seen.add(node.name)
            tensors += network.floats(reads(node))
            yield node


def _coordinates(network: Network, half: int, ranges: Ranges) -> Iterator[NodeProto]:
    """Arithmetic on sizes and counts, and whatever is on its way to becoming an index or a position."""
    counted: set[str] = set()
    positions: list[str] = []
    # Past this, the type's steps are coarser than a sixteenth of a pixel.
    coarse = 2.0 ** (ml_dtypes.finfo(numpy_type(half)).nmant - 3)
    large: set[str] = set()
    for node in network.nodes:
        inputs = [name for name in network.floats(node.input) if name not in network.constants]
        source = network.types.get(node.input[0]) if node.input else None
        if node.op_type == "Range" or (node.op_type == "Cast" and source in _INTEGERS):
            counted.update(node.output)
        elif inputs and counted.issuperset(inputs) and not _has_weights(network, node):
            counted.update(network.floats(node.output))
        if not counted.isdisjoint(node.output) or (node.op_type not in _FEATURES and not large.isdisjoint(inputs)):
            large.update(name for name in node.output if ranges.peaks.get(name, 0) > coarse)
            yield node
        slots = _POSITIONS.get(
            node.op_type, [0] if node.op_type == "Cast" and attribute(node, "to") in _INTEGERS else []
        )
        used = network.floats(node.input[slot] for slot in slots if slot < len(node.input))
        positions += used
        if used and node.op_type not in ("Resize", "DeformConv"):
            yield node
    yield from _upstream(network, positions, lambda node: node.op_type not in _FEATURES)


_INTEGERS = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


def _has_weights(network: Network, node: NodeProto) -> bool:
    """Whether this is a learnt layer, and not an outer product of positions with frequencies."""
    matrices = (network.constants[name] for name in node.input if name in network.constants)
    return node.op_type in HEAVY and any(np.squeeze(matrix).ndim > 1 for matrix in matrices)


def _reductions(network: Network) -> Iterator[NodeProto]:
    """Sums, with the squares before them and the roots after them: norms that were written out by hand."""
    sums = [node for node in network.nodes if node.op_type in SUMS]
    yield from sums

    def squares(node: NodeProto) -> bool:
        return node.op_type in ("Pow", "Exp") or (node.op_type == "Mul" and node.input[0] == node.input[1])

    before = [network.producers.get(node.input[0]) for node in sums]
    yield from (node for node in before if node is not None and squares(node))
    statistics = {name for node in sums for name in node.output}
    for node in network.nodes:
        inputs = {name for name in network.floats(node.input) if name not in network.constants}
        if not statistics.isdisjoint(inputs) and node.op_type not in _FEATURES:
            if node.op_type == "Div" or (statistics >= inputs and node.op_type not in MOVES):
                yield node
            if statistics >= inputs:
                statistics.update(node.output)


def _post_processing(network: Network) -> Iterator[NodeProto]:
    """What follows the last layer, if it thresholds or sorts: rounded scores would tie, and boxes would move."""
    layers = [name for node in network.nodes if node.op_type in HEAVY for name in node.input]
    feeding: set[str] = set()
    while layers:
        node = network.producers.get(layers.pop())
        if node is not None and node.name not in feeding:
            feeding.add(node.name)
            layers += reads(node)
    tail = [node for node in network.nodes if node.name not in feeding and node.op_type not in HEAVY]
    if any(node.op_type in SELECTIONS | COMPARISONS and network.floats(node.input) for node in tail):
        yield from tail


def low_nodes(network: Network, kept: Iterable[str], wanted: Iterable[str] = ()) -> set[str]:
    """The names of the nodes to run in 16 bits: all but `kept`, less the islands that would only add casts."""
    kept, wanted = set(kept), set(wanted)
    low = {n.name: n for n in network.nodes if n.name not in kept and n.op_type not in READERS}
    low = {name: node for name, node in low.items() if network.floats((*node.input, *node.output))}
    anchors = [node for node in low.values() if node.name in wanted or _is_worth_casts(network, node)]
    if not any(node.op_type in HEAVY for node in network.nodes):
        anchors += [node for node in low.values() if node.op_type not in MOVES | {"Cast", "ConstantOfShape"}]
    reached = {node.name for node in anchors}
    while anchors:
        node = anchors.pop()
        tensors = [name for name in (*node.input, *node.output) if network.types.get(name) == FLOAT]
        neighbours = [network.producers.get(name) for name in tensors]
        neighbours += [user for name in network.floats(node.output) for user in network.consumers(name)]
        for other in neighbours:
            if other is not None and other.name in low and other.name not in reached:
                reached.add(other.name)
                anchors.append(other)
    return reached


def _is_worth_casts(network: Network, node: NodeProto) -> bool:
    table = node.op_type == "Gather" and node.input[0] in network.constants
    return node.op_type in HEAVY or (table and network.constants[node.input[0]].size > 1 << 16)
