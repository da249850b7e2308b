"""Cuts what lies between the markers of each loop out of the flat ONNX graph, as the body of a Loop."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import onnx_ir as ir
import onnx_ir.passes.common as passes
import torch

from ...errors import ConversionError, Diagnostic
from ..branches.assembly import rebound
from ..branches.exprs import captured_by
from ..to_onnx.interface import source_of
from .markers import DOMAIN, loop_carried, loop_last, loop_turn


def nodes_in_loops(graph: Any) -> set[Any]:
    """Those of an FX graph that are computed in a loop or from its results."""
    found: set[Any] = set()
    for node in graph.nodes:
        if node.target is loop_turn.overload or not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def skip_copies(graph: Any) -> None:
    """A tensor that is written in place gets each carried value by a copy, which reads the old one for its shape."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.copy.default):
        old, new = node.args[:2]
        is_carried = getattr(new, "target", None) in (loop_carried.overload, loop_last.overload)
        if (
            is_carried
            and str(old.meta["val"].shape) == str(new.meta["val"].shape)
            and old.meta["val"].dtype == new.meta["val"].dtype
        ):
            node.target, node.args, node.kwargs = torch.ops.aten.clone.default, (new,), {}


def make_loops(model: ir.Model) -> None:
    graph = model.graph
    if not _markers(graph, "End"):
        return
    _share_between_paths(model)
    # An inner loop ends before the one around it.
    for end in _markers(graph, "End"):
        _cut_out(graph, end)
    _remove_unused(graph)
    if left := [node for node in graph.all_nodes() if node.domain == DOMAIN]:
        message = "a tensor from one pass of this loop is kept where the trace cannot follow it, and is used later"
        advice = "keep it in a variable, a list or an attribute of the module"
        raise ConversionError(Diagnostic(message, source_of(left[0]), help=advice))
    model.opset_imports.pop(DOMAIN, None)


def _remove_unused(graph: ir.Graph) -> None:
    """onnx_ir's pass keeps what the body of a removed Loop has read."""
    for node in reversed(graph):
        if not any(value.uses() or value.is_graph_output() for value in node.outputs):
            for attribute in node.attributes.values():
                for inner in attribute.as_graph().all_nodes() if attribute.type == ir.AttributeType.GRAPH else ():
                    inner.resize_inputs(0)
            graph.remove(node, safe=True)


def _markers(nodes: Iterable[ir.Node], kind: str) -> list[ir.Node]:
    return [node for node in nodes if node.domain == DOMAIN and node.op_type == kind]


def _share_between_paths(model: ir.Model) -> None:
    """Each path through a pass was traced from its start, so that they have much in common."""
    passes.CommonSubexpressionEliminationPass()(model)
    for node in model.graph:
        if node.op_type != "Where" or node.outputs[0].is_graph_output():
            continue
        _, then, other = _inputs(node)
        if then is other and then.shape == node.outputs[0].shape:
            node.outputs[0].replace_all_uses_with(then)


def _cut_out(graph: ir.Graph, end: ir.Node) -> None:
    running = ir.node("Constant", [], {"value": ir.tensor(True)}, outputs=[ir.val("running", ir.DataType.BOOL, [])])
    turn, goes_on = _inputs(end)[0], end.inputs[1] or running.outputs[0]
    feedback = [value for value in end.inputs[2:] if value]
    following = dict(zip(feedback[::2], feedback[1::2], strict=True))
    users = [use.node for use in end.outputs[0].uses()]
    lasts, stacks = _markers(users, "Last"), _markers(users, "Rows")
    rows = [_inputs(node)[1] for node in stacks]
    inside = _computed_from(graph, turn, end)
    needed = _needed([goes_on, *rows, *(_inputs(node)[1] for node in lasts)], inside, following)
    carried = [value for value in following if value in needed]

    inputs = [_like(turn), ir.val("running", ir.DataType.BOOL, []), *map(_like, carried)]
    copies = dict(zip([turn, *carried], [inputs[0], *inputs[2:]], strict=True))
    nodes = [
        _copy(node, copies) for node in graph if not needed.isdisjoint(node.outputs) and node.outputs[0] not in copies
    ]
    results = []
    for value in (goes_on, *(following[each] for each in carried), *rows):
        results.append(ir.node("Identity", [copies.get(value, value)], outputs=[_like(value)]))
        results[-1].metadata_props.update(end.metadata_props)
    body = ir.Graph(inputs, [node.outputs[0] for node in results], nodes=[*nodes, *results], name="pass")

    count, firsts = _made_from(turn)[0], [_made_from(value)[1] for value in carried]
    outputs = [*map(_like, carried), *(_like(node.outputs[0]) for node in stacks)]
    operands = [count, running.outputs[0] if end.inputs[1] or not firsts else None, *firsts]
    loop = ir.node("Loop", operands, {"body": body}, outputs=outputs, metadata_props=dict(end.metadata_props))
    graph.insert_before(end, [running, loop])
    replacements = [*(outputs[carried.index(_inputs(node)[1])] for node in lasts), *outputs[len(carried) :]]
    for node, value in zip([*lasts, *stacks], replacements, strict=True):
        node.domain, node.op_type = "", "Identity"
        node.replace_input_with(0, value)
        node.resize_inputs(1)


def _computed_from(graph: ir.Graph, turn: ir.Value, end: ir.Node) -> set[ir.Value]:
    """All else is the same in every pass, and stays outside."""
    inside = {turn}
    for node in graph:
        if node is end:
            break
        if not inside.isdisjoint(_reads(node)):
            inside.update(node.outputs)
    return inside


def _needed(results: Sequence[ir.Value], inside: set[ir.Value], following: dict[ir.Value, ir.Value]) -> set[ir.Value]:
    needed: set[ir.Value] = set()
    pending = list(results)
    while pending:
        if (value := pending.pop()) in inside and value not in needed:
            needed.add(value)
            pending += [following[value]] if value in following else _reads(value.producer())
    return needed


def _copy(node: ir.Node, copies: dict[ir.Value, ir.Value]) -> ir.Node:
    attributes = []
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            attribute = ir.AttrGraph(attribute.name, rebound(attribute.as_graph(), copies))
        attributes.append(attribute)
    inputs = [copies.get(value, value) if value else None for value in node.inputs]
    outputs = list(map(_like, node.outputs))
    copies.update(zip(node.outputs, outputs, strict=True))
    return ir.Node(
        node.domain,
        node.op_type,
        inputs,
        attributes,
        outputs=outputs,
        name=node.name,
        metadata_props=dict(node.metadata_props),
    )


def _like(value: ir.Value) -> ir.Value:
    return ir.Value(name=value.name, type=value.type, shape=value.shape)


def _inputs(node: Any) -> list[ir.Value]:
    return [value for value in node.inputs if value]


def _made_from(value: ir.Value) -> list[ir.Value]:
    return _inputs(value.producer())


def _reads(node: Any) -> list[ir.Value]:
    return [*_inputs(node), *captured_by(node)]
