"""Ways through a graph."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .ir import Body, Node, Value


def all_bodies(graph: Body) -> list[Body]:
    """The graph itself, and every body inside it."""
    return [graph, *(body for node in graph.walk() for body in node.bodies)]


def all_tensors(graph: Body) -> list[Value]:
    """Each once, constants too. The graph's own inputs and outputs come first."""
    found = [value for body in all_bodies(graph) for value in (*body.inputs, *body.outputs)]
    found += [value for node in graph.walk() for value in (*node.inputs, *node.outputs)]
    return [value for value in dict.fromkeys(found) if value.name]


def bodies_first(graph: Body) -> Iterator[Node]:
    """Every node, each If and Loop after the nodes inside it."""
    for node in graph.nodes:
        for body in node.bodies:
            yield from bodies_first(body)
        yield node


def consumers(value: Value) -> list[Node]:
    """The operators that read it, each once."""
    return list(dict.fromkeys(value.outputs))


def sources(node: Node) -> list[Value]:
    """What its results depend on directly: for an If or a Loop, its bodies' results too."""
    return [*node.inputs, *(value for body in node.bodies for value in body.outputs)]


def before(value: Value, operators: Collection[str]) -> Value:
    """The tensor that these operators, each reading its first input, turned into this one."""
    while node := value.made_by(*operators):
        value = node.inputs[0]
    return value
