"""Reads the tensors inside a running network, those in If and Loop bodies too."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper

from ...graph.arrays import Array, Feed
from ..network import FLOAT, HALVES, Network, attribute, make_node
from .emulate import Runner, emulated


class Probe:
    """Collects the nodes that measure one tensor: `probe("Abs", x)` adds a node and returns its result."""

    def __init__(self, network: Network, prefix: str) -> None:
        self._network, self._prefix = network, prefix
        self.nodes: list[NodeProto] = []

    def __call__(self, op: str, *inputs: str | Array | list[int], **fields: Any) -> str:
        name = f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(make_node(op, [self._name(value) for value in inputs], name, **fields))
        return name

    def flat(self, tensor: str) -> str:
        return self("Reshape", tensor, [-1])

    def _name(self, value: str | Array | list[int]) -> str:
        if isinstance(value, str):
            return value
        array = np.array(value, np.int64) if isinstance(value, list) else value
        return self._network.add_constant(f"tap/{array.dtype}{array.tolist()}", array)


Measure = Callable[[Probe, str], str]
"""Builds a 1-D fp32 tensor from the tensor that it is given."""


class Tapped:
    """A network that also returns measurements. Each is empty if its branch did not run, and repeats in a loop."""

    def __init__(self, typed: Network, taps: Mapping[Any, tuple[str, Measure]]) -> None:
        self._network = emulated(typed).copy()
        self._waiting: dict[str, list[tuple[Any, Measure]]] = {}
        for key, (tensor, measure) in taps.items():
            self._waiting.setdefault(tensor, []).append((key, measure))
        self._count = 0
        graph = self._network.model.graph
        self._outputs = [value.name for value in graph.output]
        self._found = self._insert(graph)
        graph.output.extend(map(_vector, self._found.values()))
        self._keys = list(taps)
        self._runner = Runner(self._network)

    def run(self, feed: Mapping[str, Array]) -> tuple[Feed, dict[Any, Array]]:
        """The network's outputs, and the measurements."""
        values = self._runner.run(feed)
        measured = {key: values[self._found[key]] if key in self._found else _NOTHING for key in self._keys}
        return {name: values[name] for name in self._outputs}, measured

    def _insert(self, graph: GraphProto) -> dict[Any, str]:
        found: dict[Any, str] = {}
        nodes = [made for value in graph.input for made in self._measure(value.name, found)]
        for node in graph.node:
            results = list(node.output)
            if node.op_type == "If":
                self._through_branches(node, found)
            elif node.op_type == "Loop":
                self._through_loop(node, found)
            nodes += [node, *(made for name in results for made in self._measure(name, found))]
        del graph.node[:]
        graph.node.extend(nodes)
        return found

    def _measure(self, tensor: str, found: dict[Any, str]) -> list[NodeProto]:
        if tensor not in self._waiting:
            return []
        probe = Probe(self._network, self._fresh())
        wide = probe("Cast", tensor, to=FLOAT) if self._network.types.get(tensor) in HALVES else tensor
        found.update({key: measure(probe, wide) for key, measure in self._waiting[tensor]})
        return probe.nodes

    def _through_branches(self, node: NodeProto, found: dict[Any, str]) -> None:
        branches = [a.g for a in node.attribute if a.name.endswith("_branch")]
        inner = [self._insert(branch) for branch in branches]
        for key in {**inner[0], **inner[1]}:
            for branch, own in zip(branches, inner, strict=True):
                if key not in own:
                    own[key] = self._fresh()
                    branch.node.append(make_node("Identity", [self._nothing()], own[key]))
                branch.output.append(_vector(own[key]))
            found[key] = self._fresh()
            node.output.append(found[key])

    def _through_loop(self, node: NodeProto, found: dict[Any, str]) -> None:
        body = attribute(node, "body")
        for key, tensor in self._insert(body).items():
            before, after, found[key] = self._fresh(), self._fresh(), self._fresh()
            carried = len(node.input) - 2
            body.node.append(make_node("Concat", [before, tensor], after, axis=0))
            body.input.append(_vector(before))
            body.output.insert(1 + carried, _vector(after))
            node.input.append(self._nothing())
            node.output.insert(carried, found[key])

    def _nothing(self) -> str:
        return self._network.add_constant("tap/nothing", _NOTHING)

    def _fresh(self) -> str:
        self._count += 1
        return f"tap/{self._count}"


_NOTHING = np.zeros(0, np.float32)


def _vector(name: str) -> Any:
    return helper.make_tensor_value_info(name, FLOAT, [None])


def extremes(probe: Probe, tensor: str) -> str:
    """The largest value and the smallest, negated. Both are -inf for an empty tensor."""
    flat = probe.flat(tensor)
    return probe("Concat", probe("ReduceMax", flat), probe("Neg", probe("ReduceMin", flat)), axis=0)


def shape(probe: Probe, tensor: str) -> str:
    return probe("Cast", probe("Shape", tensor), to=FLOAT)


def thinned(probe: Probe, rows: str, limit: int) -> str:
    """About `limit` values, as whole rows. The stride is odd, so that it does not follow one column of an image."""
    halves = probe("Div", probe("Size", rows), [2 * limit])
    stride = probe("Add", probe("Mul", halves, [2]), [1])
    return probe.flat(probe("Slice", rows, [0], [np.iinfo(np.int64).max], [0], stride))
