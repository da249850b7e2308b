"""Runs a typed graph on the CPU with the rounding that a GPU would apply.

ONNX Runtime alone computes fp16 chains in fp32, which hides overflow; it refuses bf16; and it fuses Q/DQ into integer
kernels that saturate. So the graph is retyped to fp32, with a cast down and up after each 16-bit result, and run with
every optimisation off.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import GraphProto, NodeProto, numpy_helper

from ...errors import ConversionError, Diagnostic
from ...graph.arrays import Array, Feed
from ...graph.provenance import source_named_in
from ..files import read_network, without_weights, write_network
from ..network import FLOAT, HALVES, Network, Scope, all_graphs, attribute, make_node, rewrite, set_attribute
from ..operators import EXACT


def emulated(typed: Network) -> Network:
    """An fp32 network with the same inputs and outputs, whose tensors hold what the typed one's would."""
    halves = {name: element for name, element in typed.types.items() if element in HALVES}
    if not halves:
        return typed
    network = typed.copy()
    graph = network.model.graph
    # These keep their 16-bit type, so their fp32 twins need another name.
    twinned = halves.keys() & {*typed.constants, *(value.name for value in (*graph.input, *graph.output))}

    def replace(node: NodeProto, scope: Scope) -> Iterator[NodeProto]:
        for index, name in enumerate(node.input):
            if name in twinned:
                if name not in scope:
                    scope[name] = f"{name}/wide{len(network.types)}"
                    network.types[scope[name]] = FLOAT
                    yield make_node("Cast", [name], scope[name], node, to=FLOAT)
                node.input[index] = scope[name]
        after = []
        for index, name in enumerate(node.output):
            if name in twinned:
                node.output[index] = f"{name}/exact"
                after.append(make_node("Cast", [f"{name}/exact"], name, node, to=halves[name]))
            elif name in halves and (node.op_type not in EXACT or node.op_type == "Clip"):
                node.output[index] = f"{name}/exact"
                after.append(make_node("Cast", [f"{name}/exact"], f"{name}/rounded", node, to=halves[name]))
                after.append(make_node("Cast", [f"{name}/rounded"], name, node, to=FLOAT))
        if not halves.keys().isdisjoint(name.removesuffix("/exact") for name in node.output):
            _widen_attributes(node)
        for cast in after:
            cast.name += "/emulated"
        yield node
        yield from after

    rewrite(graph, replace)
    for body in all_graphs(graph):
        _widen_values(body, twinned)
    network.types.update({name: FLOAT for name in halves if name not in twinned})
    return network


def _widen_attributes(node: NodeProto) -> None:
    for name in ("to", "dtype", "output_dtype"):
        if attribute(node, name) in HALVES:
            set_attribute(node, name, FLOAT)
    if node.op_type == "ConstantOfShape":
        value = numpy_helper.to_array(attribute(node, "value"))
        set_attribute(node, "value", numpy_helper.from_array(value.astype(np.float32)))


def _widen_values(graph: GraphProto, twinned: set[str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in HALVES and value.name not in twinned:
            value.type.tensor_type.elem_type = FLOAT


def runnable_graph(typed: Path, folder: Path) -> Path:
    """A file that plain ONNX Runtime, with its optimisations off, runs as a GPU would run `typed`."""
    network = read_network(typed)
    wide = emulated(network)
    if wide is network:
        return typed
    path = folder / f"{typed.stem}.emulated.onnx"
    write_network(wide, path)
    return path


class Runner:
    """Runs a network that `emulated` returned. The weights are fed as inputs, so a session holds no copy of them."""

    def __init__(self, network: Network) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # In the order written, a tensor is measured and freed at once, and a weight is widened only when it is due.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        model, weights = without_weights(network)
        self._network = network
        self._arrays = {name: np.ascontiguousarray(value) for name, value in weights.items()}
        self._weights = {name: _ort_value(value, network.types[name]) for name, value in self._arrays.items()}
        self._inputs = {value.name: value.type.tensor_type.elem_type for value in network.model.graph.input}
        self._outputs = [value.name for value in network.model.graph.output]
        try:
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:
            raise ConversionError(self._failure("load", error)) from error

    def run(self, feed: Mapping[str, Array], names: Sequence[str] | None = None) -> Feed:
        with np.errstate(over="ignore"):
            inputs = {n: feed[n].astype(np.float16) if t == HALVES[0] else feed[n] for n, t in self._inputs.items()}
        names = self._outputs if names is None else names
        try:
            values = self._session.run(list(names), {**inputs, **self._weights})
        except Exception as error:
            raise RunError(self._failure("run", error)) from error
        return dict(zip(names, map(np.asarray, values), strict=True))

    def _failure(self, verb: str, error: Exception) -> Diagnostic:
        where = source_named_in(str(error), self._network.model.graph)
        return Diagnostic(f"the graph does not {verb} on the CPU: {error}", where)


class RunError(ConversionError):
    """A network failed on its inputs, as it may when rounding changes a size or an index."""


def _ort_value(array: Array, element: int) -> onnxruntime.OrtValue:
    if array.dtype.isbuiltin == 1:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(f"u{array.itemsize}"), element)
