"""Adds outputs that tell of the tensors inside a graph, those in If and Loop bodies too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from ...graph.builder import END, Builder
from ...graph.files import Document, UniqueNames
from ...graph.floats import FP32
from ...graph.ir import RETURN, Body, Facts, Node, Value
from ...graph.passes import run_pass

NOTHING = np.zeros(0, np.float32)


class Measurement(NamedTuple):
    tensor: str
    build: Callable[[Builder, Value], Value]
    """Makes a 1-D fp32 tensor of it, once it has been cast to fp32."""


def add_measurements(document: Document, measurements: Mapping[Any, Measurement]) -> dict[Any, str]:
    """Returns the name of the new output for each key whose tensor the graph takes or computes."""
    keys = defaultdict(list)
    for key, measurement in measurements.items():
        keys[measurement.tensor].append(key)
    taken: defaultdict[Body, dict[Any, Value]] = defaultdict(dict)

    def edit(node: Node, op: Builder) -> None:
        for value in op.body.inputs if node.op == RETURN else node.outputs:
            for key in keys.get(value.name, ()):
                taken[op.body][key] = measurements[key].build(op, op.cast(value, FP32))
        if node.op == "If":
            taken[op.body] |= _out_of_branches(node, op, taken)
        elif node.op == "Loop":
            taken[op.body] |= _out_of_loop(node, op, taken[node.attrs["body"]])

    graph, declared = document.graph, document.header.graph.output
    run_pass(graph, edit)
    names = UniqueNames([value.name for value in (*graph.inputs, *declared)])
    outputs = {key: names.take("measurement") for key in taken[graph]}
    graph.outputs.extend(list(taken[graph].values()))
    declared.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, [None]) for name in outputs.values())
    return outputs


def _out_of_branches(node: Node, op: Builder, taken: Mapping[Body, dict[Any, Value]]) -> dict[Any, Value]:
    results = {key: _vector(op) for branch in node.bodies for key in taken[branch]}
    for branch in node.bodies:
        branch.outputs.extend([taken[branch].get(key) or op.constant(NOTHING) for key in results])
    node.outputs.extend(list(results.values()))
    return results


def _out_of_loop(node: Node, op: Builder, taken: Mapping[Any, Value]) -> dict[Any, Value]:
    """Each is a further carried value, which grows with every iteration."""
    body = node.attrs["body"]
    inner, results = Builder(op.context, node, body), {}
    for key, value in taken.items():
        carried = len(node.inputs) - 2
        so_far, results[key] = _vector(op), _vector(op)
        body.inputs.append(so_far)
        body.outputs.insert(1 + carried, inner.Concat(so_far, value, axis=0))
        node.inputs.append(op.constant(NOTHING))
        node.outputs.insert(carried, results[key])
    body.nodes += inner.nodes
    return results


def _vector(op: Builder) -> Value:
    return Value("measured", Facts(FP32, (op.region.unknown(),)))


def flat(op: Builder, tensor: Value) -> Value:
    return op.Reshape(tensor, [-1])


def extremes(op: Builder, tensor: Value) -> Value:
    """The largest value and the smallest, negated. Both are -inf for an empty tensor."""
    values = flat(op, tensor)
    return op.Concat(op.ReduceMax(values), op.Neg(op.ReduceMin(values)), axis=0)


def shape(op: Builder, tensor: Value) -> Value:
    return op.cast(op.Shape(tensor), FP32)


def thinned(op: Builder, rows: Value, limit: int) -> Value:
    """About `limit` values, as whole rows. The stride is odd, so that it does not follow one column of an image."""
    stride = op.Add(op.Mul(op.Div(op.Size(rows), [2 * limit]), 2), 1)
    return flat(op, op.Slice(rows, [0], [END], [0], stride))
