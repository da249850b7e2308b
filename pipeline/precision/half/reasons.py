"""Decides which nodes stay in fp32 when a graph goes to 16 bits, and says why."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from ...graph.arrays import BF16
from ...graph.floats import in_fp32
from ...graph.ir import Body, DType, Node, Value
from ...graph.operators import COMPARISONS, HEAVY, MOVES, NORMS, QUANTIZERS, READERS, SELECTIONS, SUMS
from ...graph.parser_forms import sum_can_overflow
from ...graph.protos import schema_of
from ...graph.walking import all_tensors, sources
from ...surgery.capabilities import lacks_half_form
from .poles import near_poles
from .ranges import Peaks
from .sentinels import Masks

HEADROOM = 4
"""How far below the type's largest number the measured values must stay."""
UNSUPPORTED = "no 16-bit form"

_ALWAYS_FP32 = {"Range", "EyeLike", "NonMaxSuppression", "CastLike", "Bernoulli", "Multinomial", "DFT", "STFT", "Det"}
_ALWAYS_FP32 |= {"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "OneHot"}
_POSITIONS = {"GridSample": [1], "RoiAlign": [1], "Resize": [1, 2], "Range": [0, 1, 2], "NonMaxSuppression": [0, 1]}
_POSITIONS |= {"Floor": [0], "Ceil": [0], "Round": [0], "Mod": [0, 1], "AffineGrid": [0], "DeformConv": [2]}
_FEATURES = HEAVY | NORMS | {"Softmax"}
"""Whatever these compute is a feature, whichever way it is used later."""
_LARGE_TABLE = 1 << 16


def stays_fp32(graph: Body, half: DType, peaks: Peaks, masks: Masks) -> dict[str, str]:
    """Why each node that stays in fp32 does so, by its name."""
    nodes = list(graph.walk())
    masked = {value for value in all_tensors(graph) if value.name in masks.tensors}
    found: list[Iterable[tuple[Node, str]]] = [
        ((node, UNSUPPORTED) for node in nodes if not _has_half_form(node, half)),
        ((node, "quantised in training") for node in nodes if _is_quantised(node)),
        _out_of_range(nodes, half, peaks, masked),
        ((node, "mask") for node in _mask_builders(nodes, masked)),
        ((node, "size or coordinate arithmetic") for node in _coordinates(nodes, half, peaks)),
        ((node, "reduction") for node in _reductions(nodes)),
        ((node, "reduction") for node in nodes if node.op == "Softmax" and sum_can_overflow(node, half)),
        ((node, "post-processing") for node in _post_processing(nodes)),
        ((node, "near a pole") for node in near_poles(nodes, half)),
    ]
    reasons: dict[str, str] = {}
    for node, reason in (pair for pairs in found for pair in pairs):
        if _computes_in_fp32(node):
            reasons.setdefault(node.name, reason)
    return reasons


def _fp32_tensors(node: Node) -> list[Value]:
    return in_fp32((*node.inputs, *node.outputs))


def _computed_inputs(node: Node) -> set[Value]:
    return {value for value in in_fp32(node.inputs) if not value.is_constant}


def _computes_in_fp32(node: Node) -> bool:
    return node.op not in READERS and bool(_fp32_tensors(node))


@dataclass(frozen=True)
class HalfSlots:
    """Which inputs and outputs of an operator turn to 16 bits together. The last of each repeats."""

    inputs: list[bool]
    outputs: list[bool]

    def input(self, index: int) -> bool:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> bool:
        return self.outputs[min(index, len(self.outputs) - 1)]


@cache
def half_slots(operator: str, opset: int, half: DType) -> HalfSlots | None:
    schema, kind = schema_of(operator, opset), f"tensor({half.name})"
    if schema is None or not any(kind in constraint.allowed_type_strs for constraint in schema.type_constraints):
        return None
    inputs = [kind in slot.types and (operator, slot.name) != ("Resize", "roi") for slot in schema.inputs]
    outputs = [kind in slot.types and slot.name not in ("Mean", "InvStdDev") for slot in schema.outputs]
    return HalfSlots(inputs, outputs)


def casts_uint8_with_bf16(node: Node, half: DType) -> bool:
    """TensorRT 10.3 converts uint8 only to and from fp32 and fp16."""
    return node.op == "Cast" and half == BF16 and np.uint8 in (node.inputs[0].facts.dtype, node.outputs[0].dtype)


def _has_half_form(node: Node, half: DType) -> bool:
    if node.domain or node.bodies or node.op in _ALWAYS_FP32:
        return False
    if lacks_half_form(node, half) or casts_uint8_with_bf16(node, half):
        return False
    known = all(value.facts.dtype is not None for value in (*node.inputs, *node.outputs) if value.name)
    return known and half_slots(node.op, node.body.opset, half) is not None


def _is_quantised(node: Node) -> bool:
    """Rounding a trained scale would move its grid, and a cast after a DequantizeLinear would stop the fusion."""
    return node.op in QUANTIZERS or any(value.made_by("DequantizeLinear") for value in node.inputs)


def _out_of_range(nodes: list[Node], half: DType, peaks: Peaks, masked: set[Value]) -> Iterator[tuple[Node, str]]:
    limits = ml_dtypes.finfo(half)
    largest, smallest = float(limits.max) / HEADROOM, float(limits.smallest_normal)
    guards: set[Value] = set()
    for node in nodes:
        tensors = _fp32_tensors(node)
        # An epsilon matters up to the division or logarithm that it protects.
        tiny = any(0 < peaks.get(value, 0) < smallest for value in _operands(node))
        guarded = tiny or not guards.isdisjoint(node.inputs)
        if guarded and node.op in {"Add", "Max", "Clip", "Where", "Sqrt", "Reciprocal", "Expand", "Unsqueeze"}:
            guards.update(node.outputs)
        if any(value not in peaks for value in tensors):
            yield node, "not run on any sample"
        elif (peak := max((peaks[value] for value in tensors), default=0)) > largest:
            yield node, f"overflow: values reach {peak:.3g}"
        elif node.op != "Softmax" and not masked.isdisjoint(node.inputs) and masked.isdisjoint(node.outputs):
            yield node, "overflow: reads a mask"
        elif guarded and (tiny or node.op not in _FEATURES):
            yield node, "underflow"


def overflowing(graph: Body, half: DType, peaks: Peaks) -> list[Node]:
    largest = float(ml_dtypes.finfo(half).max) / HEADROOM
    nodes = filter(_computes_in_fp32, graph.walk())
    return [node for node in nodes if any(peaks.get(value, 0) > largest for value in _fp32_tensors(node))]


def _operands(node: Node) -> list[Value]:
    """The tensors whose smallness matters: a bias that flushes to zero does no harm."""
    inputs = node.inputs[:2] if node.op in _FEATURES else node.inputs
    return in_fp32((*inputs, *node.outputs))


def _mask_builders(nodes: list[Node], masked: set[Value]) -> Iterator[Node]:
    """The nodes that make a mask, up to where it meets the scores. In 16 bits they could multiply -inf by 0."""
    after_layers: set[Value] = set()
    for node in nodes:
        if node.op in HEAVY or node.bodies or (node.op not in READERS and not after_layers.isdisjoint(node.inputs)):
            after_layers.update(node.outputs)
        meets_scores = node.op in MOVES | {"Add"} and not after_layers.isdisjoint(in_fp32(node.inputs))
        if not masked.isdisjoint(node.outputs) and not meets_scores:
            yield node


def _upstream(tensors: list[Value], inputs_of: Callable[[Node], list[Value]]) -> set[Node]:
    found = set()
    while tensors:
        node = tensors.pop().producer
        if node and node not in found:
            found.add(node)
            tensors += inputs_of(node)
    return found


def _coordinates(nodes: list[Node], half: DType, peaks: Peaks) -> Iterator[Node]:
    """Arithmetic on sizes and counts, and whatever is on its way to becoming an index or a position."""
    counted: set[Value] = set()
    large: set[Value] = set()
    positions: list[Value] = []
    # Past this, the type's steps are coarser than a sixteenth of a pixel.
    coarse = 2.0 ** (ml_dtypes.finfo(half).nmant - 3)
    for node in nodes:
        inputs = _computed_inputs(node)
        if node.op == "Range" or (node.op == "Cast" and _is_index(node.inputs[0])):
            counted.update(node.outputs)
        elif inputs and counted >= inputs and not _has_weights(node):
            counted.update(in_fp32(node.outputs))
        if not counted.isdisjoint(node.outputs) or (node.op not in _FEATURES and not large.isdisjoint(inputs)):
            large.update(value for value in node.outputs if peaks.get(value, 0) > coarse)
            yield node
        slots = [0] if node.op == "Cast" and _is_index(node.outputs[0]) else _POSITIONS.get(node.op, [])
        used = in_fp32(value for slot, value in enumerate(node.inputs) if slot in slots)
        positions += used
        if used and node.op not in ("Resize", "DeformConv"):
            yield node
    makers = _upstream(positions, lambda node: [] if node.op in _FEATURES else in_fp32(sources(node)))
    yield from (node for node in nodes if node in makers and node.op not in _FEATURES)


def _is_index(value: Value) -> bool:
    return value.facts.dtype in (np.int32, np.int64)


def _has_weights(node: Node) -> bool:
    """Whether this is a learnt layer, and not an outer product of positions with frequencies."""
    return node.op in HEAVY and any(value.is_constant and np.squeeze(value.array).ndim > 1 for value in node.inputs)


def _reductions(nodes: list[Node]) -> Iterator[Node]:
    """Sums, with the squares before them and the roots after them: norms that were written out by hand."""
    sums = [node for node in nodes if node.op in SUMS]
    for node in sums:
        yield node
        terms = node.inputs[0].made_by("Pow", "Exp", "Mul")
        if terms and (terms.op != "Mul" or terms.inputs[0] is terms.inputs[1]):
            yield terms
    statistics = {value for node in sums for value in node.outputs}
    for node in nodes:
        inputs = _computed_inputs(node)
        if not statistics.isdisjoint(inputs) and node.op not in _FEATURES:
            if node.op == "Div" or (statistics >= inputs and node.op not in MOVES):
                yield node
            if statistics >= inputs:
                statistics.update(node.outputs)


def _post_processing(nodes: list[Node]) -> Iterator[Node]:
    """What follows the last layer, if it thresholds or sorts: rounded scores would tie, and boxes would move."""
    feeding = _upstream([value for node in nodes if node.op in HEAVY for value in node.inputs], sources)
    tail = [node for node in nodes if node not in feeding and node.op not in HEAVY]
    if any(node.op in SELECTIONS | COMPARISONS and in_fp32(node.inputs) for node in tail):
        yield from tail


def low_nodes(graph: Body, kept: Collection[str], wanted: Collection[str] = ()) -> set[str]:
    """The names of the nodes to run in 16 bits: all but `kept`, less the islands that would only add casts."""
    low = {node for node in graph.walk() if node.name not in kept and _computes_in_fp32(node)}
    waiting = [node for node in low if node.name in wanted or _is_worth_casts(node)]
    if not any(node.op in HEAVY for node in graph.walk()):
        waiting += [node for node in low if node.op not in MOVES | {"Cast", "ConstantOfShape"}]
    reached = set(waiting)
    while waiting:
        node = waiting.pop()
        neighbours = [value.producer for value in in_fp32(node.inputs) if value.producer]
        neighbours += [user for value in in_fp32(node.outputs) for user in value.users]
        fresh = low.intersection(neighbours) - reached
        reached |= fresh
        waiting += fresh
    return {node.name for node in reached}


def _is_worth_casts(node: Node) -> bool:
    is_table = node.op == "Gather" and node.inputs[0].is_constant
    return node.op in HEAVY or (is_table and node.inputs[0].array.size > _LARGE_TABLE)
