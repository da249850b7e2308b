"""Turns expressions back into an ONNX graph. What only one side of a choice needs goes inside that side."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from .exprs import OnnxExpr, captured_by, reachable

Scope = ChainMap[OnnxExpr, Any]


def assemble(outputs: Sequence[OnnxExpr], like: ir.Model) -> ir.Model:
    """A model with the inputs and opsets of `like`."""
    return assemble_with_scope(outputs, like)[0]


def assemble_with_scope(outputs: Sequence[OnnxExpr], like: ir.Model) -> tuple[ir.Model, Scope]:
    """The same, with the node or value that each expression of its main graph became."""
    inputs = [ir.Value(name=value.name, type=value.type, shape=value.shape) for value in like.graph.inputs]
    scope: Scope = ChainMap()
    for expr in sorted(reachable(outputs), key=lambda expr: expr.serial):
        if expr.kind == "input":
            scope[expr] = inputs[expr.key]
        elif expr.kind == "constant":
            scope[expr] = ir.val(f"{expr.original.name}_{expr.serial}", const_value=expr.original.const_value)
    constants = [value for expr, value in scope.items() if expr.kind == "constant"]
    nodes = _nodes_for(outputs, scope)
    graph = ir.Graph(
        inputs,
        [scope[expr] for expr in outputs],
        nodes=nodes,
        initializers=constants,
        opset_imports=dict(like.opset_imports),
        name=like.graph.name,
    )
    return ir.Model(graph, ir_version=like.ir_version, producer_name=like.producer_name), scope


def _sides(choice: OnnxExpr) -> tuple[list[OnnxExpr], list[OnnxExpr]]:
    operands = [operand for operand in choice.operands[1:] if operand]
    return operands[: choice.key], operands[choice.key :]


def _always_needed(roots: Sequence[OnnxExpr], scope: Scope) -> list[OnnxExpr]:
    needed: set[OnnxExpr] = set()
    pending: list[OnnxExpr | None] = list(roots)
    while pending:
        if (expr := pending.pop()) and expr not in needed and expr not in scope:
            needed.add(expr)
            if expr.kind == "choice":
                then, other = (set(_always_needed(side, scope)) for side in _sides(expr))
                pending += [expr.operands[0], *(then & other)]
            else:
                pending += expr.operands
    return sorted(needed, key=lambda expr: expr.serial)


def _nodes_for(roots: Sequence[OnnxExpr], scope: Scope) -> list[ir.Node]:
    nodes = []
    for expr in _always_needed(roots, scope):
        if expr.kind == "pick":
            scope[expr] = value = scope[expr.operands[0]].outputs[expr.key]  # type: ignore[index]
            value.name, value.type, value.shape = expr.original.name, expr.original.type, expr.original.shape
        else:
            scope[expr] = _if_node(expr, scope) if expr.kind == "choice" else _plain_node(expr, scope)
            nodes.append(scope[expr])
    return nodes


def _plain_node(expr: OnnxExpr, scope: Scope) -> ir.Node:
    original: ir.Node = expr.original
    operands = [scope[operand] if operand else None for operand in expr.operands]
    captured = captured_by(original)
    inputs = operands[: len(operands) - len(captured)]
    outer = dict(zip(captured, operands[len(inputs) :], strict=True))
    attributes = [
        ir.AttrGraph(a.name, rebound(a.as_graph(), outer)) if a.type == ir.AttributeType.GRAPH else a
        for a in original.attributes.values()
    ]
    return ir.Node(
        original.domain,
        original.op_type,
        inputs,
        attributes,
        num_outputs=len(original.outputs),
        name=original.name,
        metadata_props=dict(original.metadata_props),
    )


def rebound(body: ir.Graph, outer: dict[ir.Value, Any]) -> ir.Graph:
    copy = body.clone(allow_outer_scope_values=True)
    for node in copy.all_nodes():
        for index, value in enumerate(node.inputs):
            if value in outer:
                node.replace_input_with(index, outer[value])
    return copy


def _if_node(choice: OnnxExpr, scope: Scope) -> ir.Node:
    metadata, bodies = choice.original.metadata_props, {}
    for name, roots in zip(("then_branch", "else_branch"), _sides(choice), strict=True):
        inner = scope.new_child()
        nodes = _nodes_for(roots, inner)
        copies = [ir.node("Identity", [inner[root]], metadata_props=dict(metadata)) for root in roots]
        for copy, root in zip(copies, roots, strict=True):
            copy.outputs[0].type, copy.outputs[0].shape = root.original.type, root.original.shape
        bodies[name] = ir.Graph([], [copy.outputs[0] for copy in copies], nodes=[*nodes, *copies], name=name)
    condition = scope[choice.operands[0]]  # type: ignore[index]
    return ir.node("If", [condition], bodies, num_outputs=choice.key, metadata_props=dict(metadata))
