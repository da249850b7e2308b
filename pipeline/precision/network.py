"""An ONNX graph held apart from its weights, so that many variants of it are cheap to make and to run."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from ..graph.arrays import Array
from ..graph.provenance import all_nodes

FLOAT: int = TensorProto.FLOAT
FLOAT16: int = TensorProto.FLOAT16
BFLOAT16: int = TensorProto.BFLOAT16
HALVES = (FLOAT16, BFLOAT16)
FLOATS = (FLOAT, *HALVES)


@dataclass(frozen=True)
class Network:
    """Node and tensor names are unique across If and Loop bodies, and every constant lives in `constants`."""

    model: ModelProto
    constants: dict[str, Array]
    types: dict[str, int]
    """The element type of each tensor, where it is known."""
    shapes: dict[str, tuple[int | None, ...]]
    """The shape of each tensor, where its rank is known."""

    @cached_property
    def nodes(self) -> list[NodeProto]:
        """In order of execution, each If and Loop before its body."""
        return list(all_nodes(self.model.graph))

    @cached_property
    def producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.nodes for name in node.output if name}

    @cached_property
    def _consumers(self) -> dict[str, list[NodeProto]]:
        found: dict[str, list[NodeProto]] = {}
        for node in self.nodes:
            for name in dict.fromkeys(node.input):
                found.setdefault(name, []).append(node)
        return found

    @cached_property
    def results(self) -> frozenset[str]:
        """The outputs of the graph and of its bodies."""
        graphs = [self.model.graph, *(body for node in self.nodes for body in bodies(node))]
        return frozenset(output.name for graph in graphs for output in graph.output)

    @property
    def opset(self) -> int:
        return next(int(entry.version) for entry in self.model.opset_import if entry.domain in ("", "ai.onnx"))

    def consumers(self, name: str) -> list[NodeProto]:
        return self._consumers.get(name, [])

    def floats(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.types.get(name) == FLOAT]

    def copy(self) -> Network:
        """A network to edit. It shares the weights' memory, and must not be asked about its nodes until it is done."""
        model = ModelProto()
        model.CopyFrom(self.model)
        return Network(model, dict(self.constants), dict(self.types), dict(self.shapes))

    def add_constant(self, name: str, value: Array) -> str:
        self.constants[name] = value
        self.types[name] = helper.np_dtype_to_tensor_dtype(value.dtype)
        return name

    def used_constants(self) -> dict[str, Array]:
        used = {name for node in all_nodes(self.model.graph) for name in node.input}
        return {name: value for name, value in self.constants.items() if name in used}


def bodies(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def set_attribute(node: NodeProto, name: str, value: Any) -> None:
    others = [a for a in node.attribute if a.name != name]
    del node.attribute[:]
    node.attribute.extend([*others, helper.make_attribute(name, value)])


def numpy_type(element: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(element))


def make_node(op: str, inputs: Sequence[str], output: str, beside: NodeProto | None = None, **fields: Any) -> NodeProto:
    """A node named after its output, with the source line of the node that it serves."""
    node = helper.make_node(op, inputs, [output], f"{output}/{op}", **fields)
    if beside is not None:
        node.metadata_props.extend(beside.metadata_props)
    return node


Scope = MutableMapping[Any, str]
"""The tensors made so far that a node can see, under keys of the caller's choice."""


def rewrite(
    graph: GraphProto,
    replace: Callable[[NodeProto, Scope], Iterable[NodeProto]],
    finish: Callable[[GraphProto, Scope], Iterable[NodeProto]] | None = None,
    outer: Scope | None = None,
) -> None:
    """Put `replace(node)` in place of each node, in bodies too, and `finish(graph)` at the end of each graph."""
    scope: Scope = {} if outer is None else ChainMap({}, outer)
    nodes: list[NodeProto] = []
    for node in graph.node:
        for body in bodies(node):
            rewrite(body, replace, finish, scope)
        nodes += replace(node, scope)
    if finish:
        nodes += finish(graph, scope)
    del graph.node[:]
    graph.node.extend(nodes)


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from all_graphs(body)


def reads(node: NodeProto) -> list[str]:
    """The tensors that a node's results depend on directly: for an If or a Loop, its bodies' results too."""
    return [*filter(None, node.input), *(output.name for body in bodies(node) for output in body.output)]
