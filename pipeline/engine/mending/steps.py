"""The places at which a graph can be cut."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from ...graph.ir import Body, Node, Value
from ...graph.operators import QUANTIZERS, READERS


def value_nodes(graph: Body) -> list[Node]:
    """The nodes of the main graph that depend on the inputs' values, or fill a dynamic size, as positions do.

    The others compute sizes or constants.
    """
    varying, nodes = set(graph.inputs), []
    for node in graph.nodes:
        if node.op not in READERS and (not varying.isdisjoint(node.reads()) or _fills_dynamic_size(node)):
            varying.update(node.outputs)
            nodes.append(node)
    return nodes


def _fills_dynamic_size(node: Node) -> bool:
    fills = node.op in ("ConstantOfShape", "Expand", "Range", "Slice", "Tile")
    return fills and not all(isinstance(size, int) for size in node.outputs[0].facts.shape or ())


class Steps:
    """A step is a node that computes with values.

    Sizes, weights and quantisation are no steps. They go with each step that reads them, as TensorRT needs.
    """

    def __init__(self, graph: Body) -> None:
        self._graph, quantised = graph, set[Value]()
        self.nodes: list[Node] = []
        for node in value_nodes(graph):
            quantises = node.op in QUANTIZERS or not quantised.isdisjoint(node.inputs)
            if quantises and node.op != "DequantizeLinear":
                quantised.update(node.outputs)
            if not quantises or any(value.is_output for value in node.outputs):
                self.nodes.append(node)
        self._ends = {*graph.inputs, *(value for node in self.nodes for value in node.outputs)}
        self._operands = {node: self._sources(node.reads(), with_sizes=False) for node in (*self.nodes, graph.exit)}

    def inputs_of(self, steps: Collection[Node]) -> list[Value]:
        """What these steps need of the others, and of the graph's inputs."""
        sources = self._sources((value for node in steps for value in node.reads()), with_sizes=True)
        made = {value for node in steps for value in node.outputs}
        return [value for value in sources if value not in made]

    def outputs_of(self, steps: Collection[Node]) -> list[Value]:
        """Only what the rest of the graph reads, so that TensorRT fuses the steps as it does in the whole."""
        inside = set(steps)
        wanted = {value for node, operands in self._operands.items() if node not in inside for value in operands}
        return [value for node in self.nodes if node in inside for value in node.outputs if value in wanted]

    def nearest_first(self, last: Node) -> list[Node]:
        """The steps up to this one. Two are neighbours if they share a tensor, which is when TensorRT may fuse them."""
        earlier = self.nodes[: self.nodes.index(last) + 1]
        touching: dict[Value, list[Node]] = defaultdict(list)
        for node in earlier:
            for value in (*self._operands[node], *node.outputs):
                touching[value].append(node)
        found = [last]
        for node in found:
            neighbours = (
                other for value in (*self._operands[node], *node.outputs) for other in touching.pop(value, ())
            )
            found += [other for other in dict.fromkeys(neighbours) if other not in found]
        return list(dict.fromkeys([*found, *reversed(earlier)]))

    def _sources(self, values: Iterable[Value], with_sizes: bool) -> list[Value]:
        found = list(dict.fromkeys(values))
        seen = set(found)
        for value in found:
            node = value.producer
            if value not in self._ends and node and (with_sizes or node.op not in READERS):
                new = [operand for operand in dict.fromkeys(node.reads()) if operand not in seen]
                found += new
                seen.update(new)
        return [value for value in found if value in self._ends]
