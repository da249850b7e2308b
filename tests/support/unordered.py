"""Runs a graph with a GPU's freedoms: TopK prefers the later of equal values, and scatters run backwards."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pth2trt.pipeline.graph.cpu_runner import GraphRunner


def run_unordered(model, feed):
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    _reverse(changed.graph)
    return list(GraphRunner(changed.SerializeToString()).run(feed).values())


def _reverse(graph):
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _reverse(attribute.g)
        nodes += _reversed(node) if node.op_type in ("TopK", "ScatterElements") else [node]
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:]
    graph.node.extend(copies)


def _reversed(node):
    nodes = []
    axis = next((a.i for a in node.attribute if a.name == "axis"), -1 if node.op_type == "TopK" else 0)

    def add(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"{node.output[0]}/{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def number(value):
        return add("Constant", value=numpy_helper.from_array(np.array([value], np.int64)))

    def flip(name):
        return add("Slice", name, number(-1), number(-(2**62)), number(axis), number(-1))

    if node.op_type == "ScatterElements":
        node.input[1:] = [flip(name) for name in node.input[1:]]
        return [*nodes, node]
    last = add("Sub", add("Gather", add("Shape", node.input[0]), number(axis)), number(1))
    indices = node.output[1]
    node.input[0], node.output[1] = flip(node.input[0]), f"{indices}/flipped"
    return [*nodes, node, helper.make_node("Sub", [last, node.output[1]], [indices])]
