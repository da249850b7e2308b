"""Takes the random operators out of an ONNX graph."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import onnx_ir as ir
import onnx_ir.passes.common as passes

from ...config import Config
from ...config.profile import TensorSpec
from ...errors import ConversionError, Diagnostic
from ...graph.protos import schema_of
from ..to_onnx.interface import name_interface, source_of, write
from .inputs import free_names, noise_input, unasked_noise
from .onnx_operators import FLOAT, INT64, Emitter, results, take
from .onnx_shapes import DISTRIBUTIONS, Need, needs_of


def random_nodes(model: ir.Model) -> list[ir.Node]:
    """With each Dropout that is not plainly switched off."""
    return [n for n in model.graph.all_nodes() if n.op_type in DISTRIBUTIONS and not n.domain and _may_draw(n)]


def refusals(nodes: list[ir.Node], config: Config) -> list[Diagnostic]:
    return [unasked_noise(_named(node), source_of(node) or config.where("model", "file")) for node in nodes]


def replace_draws(model: ir.Model, config: Config, scratch: Path) -> Config:
    """Edits a model whose interface has its names. The config that it returns has the inputs for noise."""
    outputs = [value.name or "" for value in model.graph.outputs]
    write(model, scratch / "analysed.onnx")
    needs = needs_of(scratch / "analysed.onnx", config.profile)
    names, specs = free_names([*outputs, *(spec.name for spec in config.profile.inputs)]), []
    for node in random_nodes(model):
        if need := needs.get(node.outputs[0].name or ""):
            specs += _replace(node, need, next(names), model, config)
    config = config.with_added(specs)
    passes.RemoveUnusedNodesPass()(model)
    name_interface(model, config.profile, outputs)
    return config


def _may_draw(node: ir.Node) -> bool:
    if node.op_type != "Dropout":
        return True
    if len(node.inputs) < 3 or node.inputs[2] is None:
        return False
    training = ir.convenience.get_const_tensor(node.inputs[2])
    return training is None or bool(training.numpy())


def _named(node: ir.Node) -> str:
    return f"the {node.op_type} node {node.name!r}"


def _replace(node: ir.Node, need: Need, name: str, model: ir.Model, config: Config) -> list[TensorSpec]:
    emit, noise, specs = Emitter(node, model.opset_imports[""]), None, []
    if config.export.noise == "input":
        source = noise_input(name, DISTRIBUTIONS[node.op_type], need.shape, need.most)
        noise, specs = ir.val(name, FLOAT), [source.spec]
        model.graph.inputs.append(noise)
        start, finish = _counter(node, model)
        if source.is_pool or start is not None:
            noise, taken = take(emit, source, noise, start)
            finish(taken)
    new = results(emit, noise, need.dtype)[: len(node.outputs)]
    if lacking := [each.op_type for each in emit.nodes if not schema_of(each.op_type, emit.opset)]:
        message = f"{_named(node)} cannot be given its noise: opset {emit.opset} has no {lacking[0]}"
        raise ConversionError(Diagnostic(message, config.where("model", "file"), help="export with opset 11 or later"))
    assert node.graph is not None
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], emit.nodes, node.outputs, new)
    return specs


def _counter(node: ir.Node, model: ir.Model) -> tuple[ir.Value | None, Callable[[ir.Value], None]]:
    """Carries the count of numbers taken through the loops around a node, so that each pass gets new ones.

    Returns the count before the node, or None outside any loop, and a function that takes the count after it.
    """
    owners = {body: each for each in model.graph.all_nodes() for body in _bodies(each)}
    around = [node]
    while around[0].graph in owners:
        around.insert(0, owners[around[0].graph])
    while len(around) > 1 and around[0].op_type == "If":
        del around[0]
    if len(around) == 1:
        return None, lambda taken: None
    emit = Emitter(node, model.opset_imports[""])
    counts = [emit.constant(0)]
    model.graph.insert_before(model.graph[0], emit.nodes)
    for owner in around[:-1]:
        counts.append(counts[-1] if owner.op_type == "If" else _carry_in(owner, counts[-1]))

    def finish(taken: ir.Value) -> None:
        for owner, inner, before in reversed(list(zip(around, around[1:], counts, strict=False))):
            taken = _carry_out(owner, inner, before, taken)

    return counts[-1], finish


def _bodies(node: ir.Node) -> list[ir.Graph]:
    return [attribute.as_graph() for attribute in node.attributes.values() if attribute.type == ir.AttributeType.GRAPH]


def _carry_in(loop: ir.Node, count: ir.Value) -> ir.Value:
    """The count is the first carried value."""
    place, inside = 2 if loop.op_type == "Loop" else 0, ir.val("noise_taken", INT64, ir.Shape([]))
    inputs = [*loop.inputs[:place], count, *loop.inputs[place:]]
    loop.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        loop.replace_input_with(index, value)
    _bodies(loop)[0].inputs.insert(place, inside)
    return inside


def _carry_out(owner: ir.Node, inner: ir.Node, before: ir.Value, taken: ir.Value) -> ir.Value:
    """The count is the owner's first output, and the others move up."""
    for body in _bodies(owner):
        copy = ir.node("Identity", [taken if body is inner.graph else before], name="noise_taken")
        copy.outputs[0].type, copy.outputs[0].shape = ir.TensorType(INT64), ir.Shape([])
        body.append(copy)
        body.outputs.insert(1 if owner.op_type == "Loop" else 0, copy.outputs[0])
    owner.resize_outputs(len(owner.outputs) + 1)
    for old, new in reversed(list(zip(owner.outputs, owner.outputs[1:], strict=False))):
        new.name, new.type, new.shape = old.name, old.type, old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    count = owner.outputs[0]
    count.name, count.type, count.shape = "noise_taken", ir.TensorType(INT64), ir.Shape([])
    return count
