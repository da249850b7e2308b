"""Calls a user's function of one `gs.Graph`, and takes back what it leaves: checked, and with its source lines."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter, update_import_domains

from ..config.profile import Profile
from ..config.user_code import describe_failure
from ..graph.files import Document, header_of, in_memory, opset_of
from ..graph.ir import Body, Constant, Node, Value, replace_uses
from ..graph.provenance import all_nodes
from ..graph.prover import Prover
from ..graph.surgeon import adopt_graph, import_model
from ..graph.validation import InvalidGraph, check_links, check_operators
from ..graph.weights import WeightReader
from .driver import RuleStep, rule_fault
from .rule import GraphFunction


def apply_function(
    rule: GraphFunction, model: onnx.ModelProto, weights: WeightReader, profile: Profile, folder: Path
) -> tuple[onnx.ModelProto, list[RuleStep]]:
    """The new model, and a step for each node that the function changed. `folder` is the config's."""
    graph = import_model(model, weights, profile)
    before = adopt_graph(graph.copy(), graph.opset, Prover())
    for node, proto in zip(before.walk(), all_nodes(model.graph), strict=True):
        node.metadata = {entry.key: entry.value for entry in proto.metadata_props}
    before.cleanup()
    edited = _call(rule, graph, folder)
    try:
        document = _adopt(edited, model, weights)
        after = document.graph
        _keep_interface(before, after)
        _carry_lines(before, after)
        check_links(after)
        changed = _differing(after, before, weights) or _differing(before, after, weights)
        if not changed:
            return model, []
        result = in_memory(document)
        check_operators(result, model)
    except InvalidGraph as error:
        raise rule_fault(rule, error.where, f"leaves a broken graph: {error}") from error
    except (TypeError, ValueError, AttributeError) as error:
        raise rule_fault(rule, None, f"leaves a graph that cannot be written as ONNX: {error}") from error
    return result, [RuleStep(rule, node.name, node.op, node.metadata) for node in changed]


def _call(rule: GraphFunction, graph: gs.Graph, folder: Path) -> gs.Graph:
    """Whatever else a function returns, such as a count, it has edited the graph in place."""
    try:
        returned = rule.function(graph)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        failure = describe_failure(error, "it", folder)
        raise rule_fault(rule, failure.where, f"failed: {failure.message}") from error
    for item in returned if isinstance(returned, tuple) else [returned]:
        if isinstance(item, gs.Graph):
            return item
        if isinstance(item, onnx.ModelProto):
            return gs.import_onnx(item)
    return graph


def _adopt(graph: gs.Graph, model: onnx.ModelProto, weights: WeightReader) -> Document:
    imports, header = list(update_import_domains(graph)), header_of(model)
    del header.opset_import[:]
    header.opset_import.extend(imports)
    header.functions.extend(map(OnnxExporter.export_function, graph.functions))
    body = adopt_graph(graph, opset_of(imports), Prover())
    _relink(body)
    return Document(body.cleanup(), header, weights)


def _relink(graph: Body) -> None:
    """graph-surgeon exports only the listed nodes, and only a tensor's name. Scripts rely on both."""
    bodies, listed = [graph, *graph.subgraphs(recursive=True)], {id(node) for node in graph.walk()}
    inputs = [value for body in bodies for value in body.inputs]
    made = [value for node in graph.walk() for value in node.outputs]
    read = [value for body in bodies for node in (*body.nodes, body.exit) for value in node.inputs]
    for value in {*inputs, *made, *read}:
        for nodes in (value.inputs, value.outputs):
            list.__setitem__(nodes, slice(None), [node for node in nodes if id(node) in listed])
    by_name = {value.name: value for value in (*made, *inputs) if value.name}
    for value in set(read).difference(made, inputs):
        if value.name in by_name and not value.is_constant:
            replace_uses(value, by_name[value.name])


def _carry_lines(before: Body, after: Body) -> None:
    """A node gets the line of the one whose place it has. Failing that, a neighbour's."""
    uses = Counter(node.name for node in before.walk())
    by_name = {node.name: node for node in before.walk() if uses[node.name] == 1 and node.name != node.op}
    by_output = {value.name: node for node in before.walk() for value in node.outputs if value.name}
    originals = {after.exit: before.exit}
    for node in after.walk():
        candidates = [by_name.get(node.name), *(by_output.get(value.name) for value in node.outputs)]
        if original := next(filter(None, candidates), None):
            originals[node] = original
    # A new node may also feed a reader in place of one that is gone.
    kept = set(originals.values())
    for reader, original in list(originals.items()):
        for new, old in zip(reader.inputs, original.inputs, strict=False):
            if new.producer and old.producer and old.producer not in kept:
                originals.setdefault(new.producer, old.producer)
    for node, original in originals.items():
        node.metadata = original.metadata
    others = [node for node in after.walk() if node not in originals]
    for node in reversed(others):
        node.metadata = _first_metadata([user for value in node.outputs for user in value.users])
    for node in others:
        node.metadata = _first_metadata([node, *(value.producer for value in node.inputs), node.body.owner])


def _first_metadata(nodes: list[Node | None]) -> dict[str, str]:
    return next((node.metadata for node in nodes if node and node.metadata), {})


def _keep_interface(before: Body, after: Body) -> None:
    """The config and the references name the inputs and outputs, so those that were renamed get their names back."""
    after.inputs = _matched(before.inputs, after.inputs, "inputs")
    after.outputs = _matched(before.outputs, after.outputs, "outputs")
    for old, new in zip(before.inputs, after.inputs, strict=True):
        if old.declared and new.declared and old.declared.tensor_type.elem_type != new.declared.tensor_type.elem_type:
            raise InvalidGraph(f"the input {old.name!r} must keep its type")
        new.name, new.declared = old.name, old.declared


def _matched(old: list[Value], new: list[Value], side: str) -> list[Value]:
    if len(old) != len(new):
        before, after = (", ".join(value.name for value in values) or "none" for values in (old, new))
        raise InvalidGraph(f"the {side} must stay the model's ({before}), and are now: {after}")
    by_name = {value.name: value for value in new}
    return [by_name[value.name] for value in old] if by_name.keys() == {value.name for value in old} else list(new)


def _differing(graph: Body, other: Body, weights: WeightReader) -> list[Node]:
    """The nodes of the first graph that the other does not have."""
    candidates: dict[object, list[Node]] = {}
    for node in other.walk():
        candidates.setdefault(_outline(node), []).append(node)
    differing = []
    for node in graph.walk():
        if not any(_same_contents(node, twin) for twin in candidates.get(_outline(node), ())):
            differing.append(node)
        weights.release_pages()
    return differing


def _outline(node: Node) -> object:
    inputs, outputs = (tuple(value.name for value in values) for values in (node.inputs, node.outputs))
    positions = tuple(index for index, value in enumerate(node.body.outputs) if value.producer is node)
    return node.full_name, inputs, outputs, positions, frozenset(node.attrs)


def _same_contents(node: Node, twin: Node) -> bool:
    pairs = [*zip(node.inputs, twin.inputs, strict=True), *((node.attrs[k], twin.attrs[k]) for k in node.attrs)]
    return all(_same(ours, theirs) for ours, theirs in pairs)


def _same(ours: Any, theirs: Any) -> bool:
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, Constant):
        return ours.equals(theirs)
    if isinstance(ours, Body):
        return [value.name for value in ours.outputs] == [value.name for value in theirs.outputs]
    if isinstance(ours, np.ndarray):
        return ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
    return isinstance(ours, Value) or bool(ours == theirs)
