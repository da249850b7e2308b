"""Writes 16-bit types into a graph: one cast for each tensor that crosses between the precisions."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator

import ml_dtypes
import numpy as np
from onnx import GraphProto, NodeProto, numpy_helper

from ...graph.arrays import Array
from ..network import FLOAT, FLOAT16, Network, Scope, attribute, make_node, numpy_type, rewrite, set_attribute
from ..operators import READERS, RECURRENT
from .plan import half_slots
from .sentinels import Masks


class Retyper:
    """Makes typed variants of networks that share their weights, converting each weight once."""

    def __init__(self, half: int, masks: Masks, half_io: bool) -> None:
        self.half, self.masks, self.half_io = half, masks, half_io
        self.lowest = np.array(ml_dtypes.finfo(numpy_type(half)).min, numpy_type(half))
        self._converted: dict[str, tuple[Array, Array]] = {}

    def retyped(self, network: Network, low: Collection[str]) -> Network:
        typed = _Variant(self, network, self._with_whole_masks(network, low)).typed
        if self.half_io:
            typed = _with_half_io(typed)
        return typed

    def _with_whole_masks(self, network: Network, low: Collection[str]) -> set[str]:
        """Masked scores are in 16 bits only if they stay so up to the floor before their Softmax."""
        low = set(low)
        for node in reversed(network.nodes):
            users = [user for name in node.output if name in self.masks.tensors for user in network.consumers(name)]
            if any(user.name not in low and user.op_type not in READERS for user in users):
                low.discard(node.name)
        return low

    def converted(self, name: str, value: Array) -> Array:
        if name not in self._converted or self._converted[name][0] is not value:
            with np.errstate(over="ignore"):
                self._converted[name] = value, value.astype(numpy_type(self.half))
        return self._converted[name][1]


class _Variant:
    """A tensor's own name always means its fp32 form. The scope maps (name, type) to the forms that exist."""

    def __init__(self, retyper: Retyper, network: Network, low: Collection[str]) -> None:
        self.retyper, self.network, self.low, self.half = retyper, network, low, retyper.half
        self.typed = network.copy()
        self.made_low: dict[str, str] = {}
        rewrite(self.typed.model.graph, self.replace, self.finish)

    def replace(self, node: NodeProto, scope: Scope) -> Iterator[NodeProto]:
        slots = half_slots(node.op_type, self.network.opset, self.half) if node.name in self.low else None
        floor = slots is not None and node.op_type == "Softmax" and self.needs_floor(node.input[0])
        for index, name in enumerate(node.input):
            if self.network.types.get(name) != FLOAT:
                continue
            if node.op_type in READERS or node.op_type == "Cast":
                node.input[index] = self.made_low.get(name, name)
            elif slots and slots[0][min(index, len(slots[0]) - 1)]:
                node.input[index] = yield from self.narrow(name, node, scope)
            else:
                node.input[index] = yield from self.wide(name, node, scope)
        if slots is None and node.op_type in RECURRENT and self.made_low and self.typed.floats(node.input[:1]):
            # TensorRT-RTX 1.7 fails to build a recurrent layer of dynamic length that reads a widening cast.
            yield make_node("Max", [node.input[0]] * 2, self.declare(f"{node.name}/steps", FLOAT), node)
            node.input[0] = f"{node.name}/steps"
        if floor:
            lowest = self.typed.add_constant("mask/lowest", self.retyper.lowest)
            yield make_node("Max", [node.input[0], lowest], self.declare(f"{node.name}/floor", self.half), node)
            node.input[0] = f"{node.name}/floor"
        for index, name in enumerate(node.output):
            if slots and slots[1][min(index, len(slots[1]) - 1)] and self.network.types.get(name) == FLOAT:
                node.output[index] = self.made_low[name] = self.declare(f"{name}/half", self.half, name)
                self.narrow_attributes(node)
        yield node

    def finish(self, graph: GraphProto, scope: Scope) -> Iterator[NodeProto]:
        for output in graph.output:
            if output.name in self.made_low and scope.get((output.name, FLOAT)) != output.name:
                scope[output.name, FLOAT] = output.name
                yield self.make_cast(self.made_low[output.name], output.name, FLOAT, output.name)

    def narrow(self, name: str, user: NodeProto, scope: Scope) -> Generator[NodeProto, None, str]:
        if name in self.made_low:
            return self.made_low[name]
        if name in self.network.constants:
            value = self.network.constants[name]
            if name in self.retyper.masks.finite and self.clamps(user):
                clamped = np.where(np.isfinite(value), np.maximum(value, self.retyper.lowest.astype(np.float32)), value)
                return self.typed.add_constant(f"{name}/clamped", clamped.astype(self.retyper.lowest.dtype))
            return self.typed.add_constant(f"{name}/half", self.retyper.converted(name, value))
        if (name, self.half) not in scope:
            scope[name, self.half] = self.fresh(name, self.half)
            yield self.make_cast(name, scope[name, self.half], self.half, name, user)
        return scope[name, self.half]

    def wide(self, name: str, user: NodeProto, scope: Scope) -> Generator[NodeProto, None, str]:
        if name not in self.made_low:
            return name
        if (name, FLOAT) not in scope:
            scope[name, FLOAT] = self.fresh(name, FLOAT)
            yield self.make_cast(self.made_low[name], scope[name, FLOAT], FLOAT, name, user)
        return scope[name, FLOAT]

    def fresh(self, name: str, element: int) -> str:
        """Two branches may each need a cast of the same tensor."""
        return self.declare(f"{name}/cast{len(self.typed.types)}", element, name)

    def declare(self, name: str, element: int, like: str = "") -> str:
        self.typed.types[name] = element
        if like in self.typed.shapes:
            self.typed.shapes[name] = self.typed.shapes[like]
        return name

    def make_cast(self, source: str, target: str, to: int, origin: str, user: NodeProto | None = None) -> NodeProto:
        return make_node("Cast", [source], target, self.network.producers.get(origin, user), to=to)

    def needs_floor(self, name: str) -> bool:
        maker = self.network.producers.get(name)
        return name in self.retyper.masks.finite and maker is not None and not self.clamps(maker)

    def clamps(self, node: NodeProto) -> bool:
        """A Where that writes a constant over the scores, right before the Softmax, can write the floor itself."""
        if node.op_type != "Where" or node.name not in self.low:
            return False
        direct = all(user.op_type == "Softmax" for user in self.network.consumers(node.output[0]))
        return direct and all(n in self.network.constants or n not in self.retyper.masks.finite for n in node.input)

    def narrow_attributes(self, node: NodeProto) -> None:
        if node.op_type == "Cast":
            set_attribute(node, "to", self.half)
        elif node.op_type == "ConstantOfShape":
            given = attribute(node, "value")
            value = numpy_helper.to_array(given) if given else np.zeros(1, np.float32)
            set_attribute(node, "value", numpy_helper.from_array(self.retyper.converted("", value)))
        elif attribute(node, "output_dtype") == FLOAT:
            set_attribute(node, "output_dtype", self.half)


def _with_half_io(typed: Network) -> Network:
    """Turn fp32 inputs and outputs to fp16, dropping the casts that this makes idle."""
    network = typed.copy()
    graph = network.model.graph
    edges = {v.name: v for v in (*graph.input, *graph.output) if v.type.tensor_type.elem_type == FLOAT}
    names = {name: f"{name}/float" for name in edges}
    idle: set[str] = set()
    for name in edges:
        maker = typed.producers.get(name)
        if maker is None:
            casts = [n for n in typed.consumers(name) if n.op_type == "Cast" and attribute(n, "to") == FLOAT16]
            casts = [cast for cast in casts if cast.output[0] not in typed.results]
            names.update({cast.output[0]: name for cast in casts})
            idle.update(cast.name for cast in casts)
        elif maker.op_type == "Cast" and maker.input[0] == f"{name}/half" and typed.types[maker.input[0]] == FLOAT16:
            names[maker.input[0]] = name
            idle.update([] if typed.consumers(name) else [maker.name])

    def replace(node: NodeProto, scope: Scope) -> Iterator[NodeProto]:
        if node.name in idle:
            return
        for name in node.input:
            if name in edges and name not in typed.producers and name not in scope:
                scope[name] = f"{name}/float{len(network.types)}"
                network.types[scope[name]] = FLOAT
                yield make_node("Cast", [name], scope[name], node, to=FLOAT)
        leaving = [name for name in node.output if name in edges and names.get(f"{name}/half") != name]
        node.input[:] = [scope.get(name) or names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        yield node
        for name in leaving:
            cast = make_node("Cast", [names[name]], name, node, to=FLOAT16)
            cast.name += "/output"
            yield cast

    rewrite(graph, replace)
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.name in edges:
            value.type.tensor_type.elem_type = network.types[value.name] = FLOAT16
            network.types[f"{value.name}/float"] = FLOAT
    return network
