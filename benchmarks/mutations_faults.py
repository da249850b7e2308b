"""The small faults that `mutations.py` plants in an ONNX graph."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

KINDS = ("constant", "axis", "bound", "mask", "dropped node")
NEIGHBOURS = {"Greater": "GreaterOrEqual", "GreaterOrEqual": "Greater", "Less": "LessOrEqual", "LessOrEqual": "Less"}
BOUNDS = {"Slice": (1, 2), "Range": (0, 1), "Clip": (1, 2), "Pad": (1,), "Trilu": (1,), "NonMaxSuppression": (3,)}
BOUNDS |= dict.fromkeys([*NEIGHBOURS, "Equal", "Min", "Max"], (0, 1))
"""The inputs that are a limit or a threshold."""
TAKES_AXES = ("Reduce", "CumSum", "Squeeze", "Unsqueeze")
FACTORS = (1.02, 0.9, 2.0)


@dataclass(frozen=True)
class Fault:
    kind: str
    position: int
    """Of the node, in the order of `nodes_of`."""
    text: str
    edit: Callable[[onnx.NodeProto], list[onnx.NodeProto] | None]
    """Changes the node, and returns any nodes that must come before it."""

    def planted_in(self, model):
        mutant = onnx.ModelProto()
        mutant.CopyFrom(model)
        graph, index = list(nodes_of(mutant.graph))[self.position]
        for helper_node in reversed(self.edit(graph.node[index]) or []):
            graph.node.insert(index, helper_node)
        return mutant


def nodes_of(graph):
    for index, node in enumerate(graph.node):
        yield graph, index
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def constants_of(model):
    graphs = {id(graph): graph for graph, _ in nodes_of(model.graph)}.values()
    found = {tensor.name: numpy_helper.to_array(tensor) for graph in graphs for tensor in graph.initializer}
    for node in (node for graph in graphs for node in graph.node if node.op_type == "Constant"):
        value = helper.get_attribute_value(node.attribute[0])
        is_tensor = isinstance(value, onnx.TensorProto)
        dtype = np.float32 if "float" in node.attribute[0].name else np.int64
        found[node.output[0]] = numpy_helper.to_array(value) if is_tensor else np.array(value, dtype)
    return found


def faults_of(model, seed):
    """Every fault that could be planted, in seeded order. Some leave a graph that does not run."""
    generator, constants, faults = random.Random(seed), constants_of(model), []
    for position, (graph, index) in enumerate(nodes_of(model.graph)):
        node = graph.node[index]
        for find in (_constants, _axes, _masks, _drops) if node.op_type != "Constant" else ():
            found = find(node, constants, generator)
            faults += [Fault(kind, position, f"{node.op_type} {node.name}: {text}", edit) for kind, text, edit in found]
    generator.shuffle(faults)
    return faults


def _constants(node, constants, generator):
    for slot, name in enumerate(node.input):
        kind = "bound" if slot in BOUNDS.get(node.op_type, ()) else "constant"
        value, step = constants.get(name), generator.choice((-1, 1))
        if value is None and kind == "bound" and node.op_type in ("Slice", "Range"):
            yield kind, f"input {slot} {step:+}", _through(slot, "Add", np.int64(step))
        if value is None or not value.size or value.dtype.kind not in "fiu" or (slot == 1 and _takes_axes(node)):
            continue
        changed, at = value.copy(), generator.randrange(value.size)
        old = value.flat[at].item()
        if value.dtype.kind == "f" and abs(old) < 1e30:
            changed.flat[at] = old * generator.choice(FACTORS) if old else 0.01 * step
        elif value.dtype.kind != "f" and np.iinfo(value.dtype).min <= old + step <= np.iinfo(value.dtype).max:
            changed.flat[at] = old + step if abs(old) < 2**31 else -1  # "to the end" stops one short of it
        else:
            continue
        among = f", one of {value.size}" if value.size > 1 else ""
        yield kind, f"input {slot} is {changed.flat[at]:.6g} for {old:.6g}{among}", _given(slot, changed)
    for attribute in node.attribute:
        if attribute.type == attribute.FLOAT and attribute.f:
            value = attribute.f * (10 if attribute.name == "epsilon" else generator.choice(FACTORS))
            yield "constant", f"{attribute.name} is {value:.3g} for {attribute.f:.3g}", _set(attribute.name, value)
    if node.op_type in NEIGHBOURS:
        yield "bound", f"is {NEIGHBOURS[node.op_type]}", _becomes(NEIGHBOURS[node.op_type], node.input)


def _takes_axes(node):
    return node.op_type.startswith(TAKES_AXES)


def _axes(node, constants, generator):
    for attribute in node.attribute:
        if attribute.name == "axis":
            for axis in (attribute.i - 1, attribute.i + 1):
                yield "axis", f"axis is {axis} for {attribute.i}", _set("axis", axis)
        elif attribute.name == "perm" and len(perm := list(attribute.ints)) > 1:
            at = generator.randrange(len(perm) - 1)
            perm[at : at + 2] = perm[at + 1], perm[at]
            yield "axis", f"perm is {perm} for {list(attribute.ints)}", _set("perm", perm)
    slot = 3 if node.op_type == "Slice" else 1 if _takes_axes(node) else len(node.input)
    if slot < len(node.input) and (axes := constants.get(node.input[slot])) is not None and axes.size:
        for step in (-1, 1):
            changed = axes.copy()
            changed.flat[generator.randrange(axes.size)] += step
            yield "axis", f"axes are {changed.tolist()} for {axes.tolist()}", _given(slot, changed)


def _masks(node, constants, generator):
    if node.op_type in ("Where", "And", "Or", "Not", "NonZero", "Compress"):
        slot = {"Compress": 1, "And": generator.randrange(2), "Or": generator.randrange(2)}.get(node.op_type, 0)
        yield "mask", f"input {slot} is all true", _through(slot, "Or", np.True_)
        yield "mask", f"input {slot} is all false", _through(slot, "And", np.False_)
        yield "mask", f"input {slot} is reversed along its last axis", _reversed(slot)
    if node.op_type in ("And", "Or"):
        other = "Or" if node.op_type == "And" else "And"
        yield "mask", f"is {other}", _becomes(other, node.input)
    for slot in (1, 2) if node.op_type == "Where" else ():
        fill = constants.get(node.input[slot])
        if fill is not None and fill.size == 1 and fill.dtype.kind == "f" and fill.item() < -1e3:
            yield "mask", f"fills with -10 for {fill.item():.3g}", _given(slot, np.full_like(fill, -10))


def _drops(node, constants, generator):
    computed = [slot for slot, name in enumerate(node.input[:2]) if name and name not in constants]
    if computed and len(node.output) == 1 and node.op_type != "Identity":
        slot = generator.choice(computed)
        yield "dropped node", f"passes input {slot} on", _becomes("Identity", [node.input[slot]])


def _constant(name, value):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value)))


def _given(slot, value):
    def edit(node):
        node.input[slot] = "mutated"
        return [_constant("mutated", value)]

    return edit


def _through(slot, operator, *operands):
    def edit(node):
        names = [f"mutated_{index}" for index in range(len(operands))]
        extra = helper.make_node(operator, [node.input[slot], *names], ["mutated"])
        node.input[slot] = "mutated"
        return [*map(_constant, names, operands), extra]

    return edit


def _reversed(slot):
    return _through(slot, "Slice", *(np.array([number], np.int64) for number in (-1, -(2**62), -1, -1)))


def _set(name, value):
    def edit(node):
        next(each for each in node.attribute if each.name == name).CopyFrom(helper.make_attribute(name, value))

    return edit


def _becomes(operator, inputs):
    inputs = list(inputs)
    return lambda node: node.CopyFrom(helper.make_node(operator, inputs, list(node.output), node.name))
