"""Writes 16-bit types into a graph: one cast for each tensor that crosses between the precisions."""

from __future__ import annotations

from collections.abc import Collection

import ml_dtypes
import numpy as np

from ...graph.arrays import Array
from ...graph.builder import Builder
from ...graph.floats import FP16, FP32, in_fp32, is_fp32
from ...graph.ir import Body, DType, Node, Value, constant, remove_unused
from ...graph.operators import READERS, RECURRENT
from ...graph.passes import run_pass, set_type, shared_cast
from ...graph.walking import consumers
from .reasons import casts_uint8_with_bf16, half_slots
from .sentinels import Masks


class Retyper:
    """Retypes variants of one graph, converting each weight once for them all."""

    def __init__(self, half: DType, masks: Masks) -> None:
        self.half, self.masks = half, masks
        self.lowest = np.array(ml_dtypes.finfo(half).min, half)
        self._converted: dict[str, tuple[Array, Array]] = {}

    def retype(self, graph: Body, names: Collection[str]) -> None:
        """Puts the nodes of these names in 16 bits. The inputs and outputs of the graph and its bodies stay as is."""
        low = self._with_whole_masks(graph, names)
        low -= {node for node in low if _looks_up_fp32_weight(node, low)}
        clamping = {node for node in low if self._can_clamp(node)}
        floored = {node for node in low if self._needs_floor(node, clamping)}
        narrowed: set[Value] = set()
        constants: dict[Value, Value] = {}

        def converted(value: Value, dtype: DType, op: Builder) -> Value:
            if not value.is_constant or dtype == FP32:
                return shared_cast(op, value, dtype)
            if op.root in clamping and value.name in self.masks.finite:
                return self._clamped(value)
            if value not in constants:
                constants[value] = self._half_constant(value)
            return constants[value]

        def edit(node: Node, op: Builder) -> None:
            slots = half_slots(node.op, op.opset, self.half) if node in low else None
            for index, value in enumerate(node.inputs):
                if (is_fp32(value) or value in narrowed) and not self._reads_any_type(node):
                    node.inputs[index] = converted(value, self.half if slots and slots.input(index) else FP32, op)
            if not slots and narrowed and node.op in RECURRENT and is_fp32(node.inputs[0]):
                # TensorRT-RTX 1.7 fails to build a recurrent layer of dynamic length that reads a widening cast.
                node.inputs[0] = op.Max(node.inputs[0], node.inputs[0])
            if node in floored:
                node.inputs[0] = op.Max(node.inputs[0], self.lowest)
            for index, value in enumerate(node.outputs):
                if slots and slots.output(index) and is_fp32(value):
                    set_type(value, self.half)
                    narrowed.add(value)

        run_pass(graph, edit)

    def _reads_any_type(self, node: Node) -> bool:
        return node.op in READERS or (node.op == "Cast" and not casts_uint8_with_bf16(node, self.half))

    def _with_whole_masks(self, graph: Body, names: Collection[str]) -> set[Node]:
        """Masked scores are in 16 bits only if they stay so up to the floor before their Softmax."""
        low: set[Node] = set()
        for node in reversed(list(graph.walk())):
            users = [user for value in node.outputs if value.name in self.masks.tensors for user in consumers(value)]
            if node.name in names and all(user in low or user.op in READERS for user in users):
                low.add(node)
        return low

    def _can_clamp(self, node: Node) -> bool:
        """A Where that writes a constant over the scores, right before the Softmax, can write the floor itself."""
        if node.op != "Where" or any(user.op != "Softmax" for user in consumers(node.outputs[0])):
            return False
        return all(value.is_constant or value.name not in self.masks.finite for value in node.inputs)

    def _needs_floor(self, node: Node, clamping: Collection[Node]) -> bool:
        if node.op != "Softmax" or node.inputs[0].name not in self.masks.finite:
            return False
        return node.inputs[0].producer is not None and node.inputs[0].producer not in clamping

    def _clamped(self, value: Value) -> Value:
        raised = np.maximum(value.array, self.lowest.astype(FP32))
        return constant(np.where(np.isfinite(value.array), raised, value.array).astype(self.half), value.name)

    def _half_constant(self, value: Value) -> Value:
        original, half = self._converted.get(value.name, (None, None))
        if half is None or original is not value.array:
            with np.errstate(over="ignore"):
                half = value.array.astype(self.half)
            self._converted[value.name] = value.array, half
        return constant(half, value.name)


def _looks_up_fp32_weight(node: Node, low: Collection[Node]) -> bool:
    """A table that another node needs in fp32 is not stored again in 16 bits: the rows are cast once looked up."""
    if node.op != "Gather" or not is_fp32(table := node.inputs[0]) or not table.is_constant:
        return False
    return any(user not in low and user.op not in READERS for user in consumers(table))


def use_fp16_io(graph: Body) -> None:
    """Turns the graph's fp32 inputs and outputs to fp16."""
    returned = [index for index, value in enumerate(graph.outputs) if is_fp32(value)]
    inputs = in_fp32(graph.inputs)
    for value in inputs:
        set_type(value, FP16)

    def edit(node: Node, op: Builder) -> None:
        for index, value in enumerate(node.inputs):
            if node is graph.exit and index in returned:
                cast = value.made_by("Cast")
                source = cast.inputs[0] if cast and cast.inputs[0].facts.dtype == FP16 else value
                node.inputs[index] = shared_cast(op, source, FP16)
                remove_unused([cast])
            elif value in inputs and not (node.op == "Cast" and node.outputs[0].dtype == FP16):
                node.inputs[index] = shared_cast(op, value, FP32)

    run_pass(graph, edit)
