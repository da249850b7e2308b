"""Gives the graph for classic TensorRT the precisions and scales that were chosen for the portable one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ..graph.builder import Builder
from ..graph.files import Document
from ..graph.ir import Body, Node, constant, remove_unused
from ..graph.operators import LAYERS
from ..graph.passes import run_pass
from .half.retype import Retyper
from .half.sentinels import find_masks
from .plan import Plan


def shared_nodes(portable: Body, classic: Body) -> dict[str, Node]:
    """The portable graph's nodes that the classic one has too, by name.

    What a rule builds is named after the node that it replaces. Where two rules replaced one node differently, a name
    can mean one thing here and another there, so all of those are left out.
    """
    ours, theirs = _by_origin(portable), _by_origin(classic)

    def outline(nodes: list[Node]) -> set[tuple[str, str]]:
        return {(node.name, node.op) for node in nodes}

    same = [nodes for origin, nodes in ours.items() if outline(nodes) == outline(theirs.get(origin, []))]
    return {node.name: node for nodes in same for node in nodes}


def _by_origin(graph: Body) -> dict[str, list[Node]]:
    groups = defaultdict(list)
    for node in graph.walk():
        groups[node.name.partition("~")[0]].append(node)
    return groups


def carried_over(plan: Plan, classic: Document, shared: Mapping[str, Node], low: set[str]) -> Plan | None:
    """The plan for `classic`, in which no nodes but `low` leave fp32. None where the two have different layers."""
    calibration = plan.calibration
    # Equalisation moves factors from one layer to the next, so it holds only where all of them are there.
    graphs = (classic.graph, plan.exact.graph) if calibration.activations else (classic.graph,)
    if any(node.op in LAYERS and node.name not in shared for graph in graphs for node in graph.walk()):
        return None
    if calibration.activations:
        _copy_weights(classic.graph, shared)
    activations = {
        own.name: calibration.activations[other.name]
        for node in classic.graph.walk()
        if node.name in shared
        for own, other in zip(node.inputs, shared[node.name].inputs, strict=False)
        if other.name in calibration.activations
    }
    return replace(
        plan,
        exact=classic,
        pinned=frozenset(low),
        not_half={node.name: "not chosen" for node in classic.graph.walk() if node.name not in low},
        calibration=replace(calibration, activations=activations),
        retyper=Retyper(plan.retyper.half, find_masks(classic.graph)),
    )


def _copy_weights(classic: Body, shared: Mapping[str, Node]) -> None:
    def edit(node: Node, _: Builder) -> None:
        for index, value in enumerate(shared[node.name].inputs) if node.op in LAYERS else ():
            if value.is_constant:
                old = node.inputs[index]
                node.inputs[index] = constant(value.array, old.name)
                remove_unused([old.producer])

    run_pass(classic, edit)
