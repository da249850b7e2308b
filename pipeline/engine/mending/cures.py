"""The changes to a graph that are known to steer TensorRT round a fault. None changes what the graph computes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ...config import Config
from ...errors import ConversionError
from ...graph.builder import Builder, Context
from ...graph.files import Document
from ...graph.floats import FP32, is_floating, is_half
from ...graph.ir import Body, Node, Value
from ...graph.operators import QUANTIZERS
from ...graph.shapes import declare_inputs
from ...surgery import mend_rejected, rejections
from ...surgery.capabilities import MAX_RANK
from ...surgery.driver import Driver
from ...surgery.rule import Replacement, Rewrite, Rule
from .places import Place
from .spellings import spellings_of
from .steps import value_nodes

CureKind = Literal["barrier", "fp32", "spelling", "output"]
_MOST_TRIED = 6
"""Of the tensors, and of the nodes, of a fault that could not be narrowed further. The last ones are tried."""


@dataclass(frozen=True)
class Cure:
    kind: CureKind
    description: str
    """Follows "mended by"."""
    apply: Callable[[Document, Config, Sequence[Place]], bool]
    """Edits the graph, and tells whether anything changed."""


def cures_for(part: Body) -> Iterator[Cure]:
    """The cheapest first, and last the one that changes the engine's outputs."""
    nodes = value_nodes(part)[::-1]
    varying = {*part.inputs, *(value for node in nodes for value in node.outputs)}
    slots = [
        (node, node.inputs.index(value))
        for node in nodes
        for value in dict.fromkeys(node.inputs)
        if value in varying and _takes_barrier(value)
    ]
    slots.sort(key=lambda slot: slot[0].inputs[slot[1]] in part.inputs)
    for node, index in slots[:_MOST_TRIED]:
        apply = partial(_rewrite, partial(_with_barrier, index), [node.name])
        yield Cure("barrier", f"breaking the fusion before {node.op}", apply)
    yield Cure("fp32", "computing it in fp32", partial(_rewrite, _in_fp32, [node.name for node in nodes]))
    for node in nodes[:_MOST_TRIED]:
        for description, rewrite in spellings_of(node):
            yield Cure("spelling", f"writing {node.op} {description}", partial(_rewrite, rewrite, [node.name]))
    inner = [node for node in nodes if _inner_results(node)]
    for node in inner[:_MOST_TRIED]:
        yield Cure("output", f"making the result of {node.op} an output", partial(_mark_output, node.name))


def _rewrite(
    rewrite: Rewrite, names: Sequence[str], document: Document, config: Config, places: Sequence[Place]
) -> bool:
    nodes = {place[name] for place in places for name in names}
    only_there = Rule("cure", ("*",), lambda node, op: rewrite(node, op) if node in nodes else None, "")
    declare_inputs(document.graph, config.profile)
    context = Context(document.graph, config.profile, config.fix.model_copy(update={"target": "portable"}))
    Driver(context, []).run()
    passed, driver = rejections(document.graph, "portable"), Driver(context, [only_there])
    try:
        driver.run()
        # What is still rejected is left to TensorRT itself, which is at hand.
        mend_rejected(context, passed)
    except ConversionError:  # A rule that was not written for this node.
        return False
    return bool(driver.steps)


def _takes_barrier(value: Value) -> bool:
    is_number = is_floating(value) or value.facts.dtype in (np.int32, np.int64, np.bool_)
    has_room = value.facts.shape is not None and value.rank < MAX_RANK
    return is_number and has_room and not value.made_by(*QUANTIZERS)


def _with_barrier(index: int, node: Node, op: Builder) -> Replacement:
    """A running sum along an axis of length 1 changes nothing, and TensorRT gives it a kernel of its own."""
    value, axis = node.inputs[index], node.inputs[index].rank
    numbers = op.cast(value, np.int32) if value.dtype == np.bool_ else value
    summed = op.cast(op.Squeeze(op.CumSum(op.Unsqueeze(numbers, [axis]), axis), [axis]), value.dtype)
    return op.copy(node, [summed if operand is value else operand for operand in node.inputs])


def _in_fp32(node: Node, op: Builder) -> Replacement:
    if node.bodies or node.op in ("Cast", *QUANTIZERS):
        return None
    inputs = [_unrounded(value, op) for value in node.inputs]
    if inputs == list(node.inputs):
        return None
    results = zip(op.copy(node, inputs), node.outputs, strict=True)
    return [op.cast(new, old.dtype) if old.users else None for new, old in results]


def _unrounded(value: Value, op: Builder) -> Value:
    """In fp32, from before the cast or the quantisation that made it."""
    if not is_floating(value):
        return value
    if is_half(value) and (cast := value.made_by("Cast")) and is_floating(cast.inputs[0]):
        return _unrounded(cast.inputs[0], op)
    if (node := value.made_by("DequantizeLinear")) and not node.attrs.get("block_size"):
        stored, scale = node.inputs[:2]
        if quantizer := stored.made_by("QuantizeLinear"):
            return _unrounded(quantizer.inputs[0], op)
        if stored.is_constant and scale.is_constant:
            later_axes = stored.rank - 1 - node.attrs.get("axis", 1) % stored.rank if scale.rank else 0
            return op.constant(stored.array.astype(FP32) * scale.array.astype(FP32).reshape(-1, *[1] * later_axes))
    return op.constant(value.array, FP32) if value.is_constant and is_half(value) else op.cast(value, FP32)


def _inner_results(node: Node) -> list[Value]:
    """Those that could be outputs, and are not."""
    results = [value for value in node.outputs if value.users and not value.is_output]
    return [] if node.op in QUANTIZERS else [value for value in results if is_floating(value) and value.facts.shape]


def _mark_output(name: str, document: Document, config: Config, places: Sequence[Place]) -> bool:
    for place in places:
        for value in _inner_results(place[name]):
            document.graph.outputs.append(value)
            document.header.graph.output.add(name=value.name)
    return True
