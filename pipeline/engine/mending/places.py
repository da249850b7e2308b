"""The places that are like the one where a fault was found, as in each layer of a transformer."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from ...graph.ir import Body, Node
from .steps import value_nodes

Place = dict[str, Node]
"""For the name of each node of the smallest graph, the node that stands for it here."""


def same_place(part: Body, graph: Body) -> Place:
    names = {node.name for node in value_nodes(part)}
    return {node.name: node for node in graph.nodes if node.name in names}


def places_like(part: Body, graph: Body, any_sizes: bool) -> list[Place]:
    """The same operators, joined in the same way. TensorRT chooses a kernel by their attributes and sizes too."""
    first = same_place(part, graph)
    pattern, last = set(first.values()), list(first.values())[-1]
    places = [first]
    for node in graph.nodes:
        place: Place = {}
        if node is not last and _matches(last, node, pattern, place, any_sizes) and place.keys() == first.keys():
            places.append(place)
    return places


def _matches(model: Node, node: Node, pattern: Collection[Node], place: Place, any_sizes: bool) -> bool:
    waiting = [(model, node)]
    for model, node in waiting:
        if model.name in place:
            if place[model.name] is not node:
                return False
            continue
        if _kind(model, any_sizes) != _kind(node, any_sizes):
            return False
        place[model.name] = node
        for ours, theirs in zip(model.inputs, node.inputs, strict=True):
            if ours.producer and ours.producer in pattern:
                if theirs.producer is None:
                    return False
                waiting.append((ours.producer, theirs.producer))
    return True


def _kind(node: Node, any_sizes: bool) -> Hashable:
    types = tuple(value.facts.dtype.name if value.facts.dtype else "" for value in node.inputs)
    if any_sizes:
        return node.full_name, types
    shapes = tuple(tuple(n if isinstance(n, int) else None for n in value.facts.shape or ()) for value in node.inputs)
    attributes = {name: id(item) if isinstance(item, Body) else item for name, item in node.attrs.items()}
    return node.full_name, types, shapes, repr(sorted(attributes.items()))
