"""Reads and writes networks. External weights are mapped and streamed, never copied whole."""

from __future__ import annotations

import math
import shutil
from collections import ChainMap
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from ..errors import ConversionError
from ..graph import onnx_files
from ..graph.arrays import Array
from ..graph.provenance import all_nodes
from .network import FLOATS, Network, all_graphs, bodies, make_node, numpy_type

_SMALL = 1024
"""Constants up to this many elements stay in the graph, where shape inference can read them."""
_WHOLE_BYTES = {*FLOATS, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL}
_WHOLE_BYTES |= {TensorProto.FLOAT8E4M3FN, TensorProto.DOUBLE}
_LITERALS = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}


def read_network(path: Path, opset: int = 0) -> Network:
    """The graph in this file, raised to `opset` if it is older."""
    model = onnx.load(path, load_external_data=False)
    lifter = _Lifter(path.parent)
    lifter.lift(model.graph, ChainMap())
    # Parsing anew lets protobuf free the weights that it held.
    network = Network(ModelProto.FromString(model.SerializeToString()), {}, {}, {})
    del model
    for name, value in lifter.constants.items():
        network.add_constant(name, value)
    _infer(network)
    if network.opset < opset:
        _raise_opset(network, opset)
    return network


class _Lifter:
    """Moves every constant out of the graph, and renames whatever shares its name with something in another body."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.constants: dict[str, Array] = {}
        self.tensor_names: set[str] = set()
        self.node_names: set[str] = set()
        self.files: dict[str, Array] = {}

    def lift(self, graph: GraphProto, outer: ChainMap[str, str]) -> None:
        names = outer.new_child()
        for tensor in graph.initializer:
            names[tensor.name] = _unique(tensor.name, self.tensor_names)
            self.constants[names[tensor.name]] = self.array(tensor)
        inputs = [value for value in graph.input if value.name not in names.maps[0]]
        for value in inputs:
            names[value.name] = value.name = _unique(value.name, self.tensor_names)
        nodes = [node for node in graph.node if self.keeps(node, names)]
        made = {name for node in nodes for name in node.output} | {value.name for value in inputs}
        for output in graph.output:
            output.name = names.get(output.name, output.name)
            if output.name in self.constants and not outer.maps[1:]:
                self.constants[f"{output.name}/value"] = self.constants.pop(output.name)
                nodes.insert(0, make_node("Identity", [f"{output.name}/value"], output.name))
            elif output.name not in made:
                nodes.append(make_node("Identity", [output.name], _unique(output.name, self.tensor_names)))
                output.name = nodes[-1].output[0]
        for value in graph.value_info:
            value.name = names.get(value.name, value.name)
        del graph.initializer[:], graph.input[:], graph.node[:]
        graph.input.extend(inputs)
        graph.node.extend(nodes)

    def keeps(self, node: NodeProto, names: ChainMap[str, str]) -> bool:
        node.input[:] = [names.get(name, name) for name in node.input]
        for body in bodies(node):
            self.lift(body, names)
        for index, name in enumerate(node.output):
            if name:
                names[name] = node.output[index] = _unique(name, self.tensor_names)
        literal = node.attribute[0] if node.op_type == "Constant" else None
        if literal is not None and literal.name == "value":
            self.constants[node.output[0]] = self.array(literal.t)
        elif literal is not None and literal.name in _LITERALS:
            self.constants[node.output[0]] = np.array(helper.get_attribute_value(literal), _LITERALS[literal.name])
        else:
            node.name = _unique(node.name or node.op_type, self.node_names)
            return True
        return False

    def array(self, tensor: TensorProto) -> Array:
        if not (uses_external_data(tensor) and tensor.data_type in _WHOLE_BYTES):
            return numpy_helper.to_array(tensor, str(self.folder))
        where, dtype = ExternalDataInfo(tensor), numpy_type(tensor.data_type)
        if where.location not in self.files:
            self.files[where.location] = np.asarray(np.memmap(self.folder / where.location, np.uint8, "r"))
        start = where.offset or 0
        raw = self.files[where.location][start : start + math.prod(tensor.dims) * dtype.itemsize]
        return raw.view(dtype).reshape(tuple(tensor.dims))


def _unique(name: str, taken: set[str]) -> str:
    while name in taken:
        name = f"{name}_{len(taken)}"
    taken.add(name)
    return name


def without_weights(network: Network) -> tuple[ModelProto, dict[str, Array]]:
    """A valid model that takes its large constants as further inputs, and their values."""
    model, weights = network.copy().model, {}
    for name, value in network.used_constants().items():
        if value.size > _SMALL and network.types[name] in _WHOLE_BYTES:
            model.graph.input.append(helper.make_tensor_value_info(name, network.types[name], value.shape))
            weights[name] = value
        else:
            model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model, weights


def _infer(network: Network) -> None:
    inferred = onnx.shape_inference.infer_shapes(without_weights(network)[0])
    for graph in all_graphs(inferred.graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            tensor = value.type.tensor_type
            if tensor.elem_type:
                network.types[value.name] = tensor.elem_type
            if tensor.HasField("shape"):
                network.shapes[value.name] = tuple(size.dim_value or None for size in tensor.shape.dim)
    network.shapes.update({name: value.shape for name, value in network.constants.items()})


def _raise_opset(network: Network, opset: int) -> None:
    """From opset 18 to 22 operators only gain types and options, but for the three that are handled here."""
    changed = {"DFT": 20, "GroupNormalization": 21}
    stuck = [n.op_type for n in network.nodes if network.opset < changed.get(n.op_type, 0) <= opset]
    if stuck or network.opset < 18:
        cause = f"its {stuck[0]} operator" if stuck else "a graph so old"
        raise ConversionError(f"this precision needs opset {opset}, and {cause} cannot be raised from {network.opset}")
    for node in network.nodes:
        for mode in node.attribute:
            if node.op_type == "GridSample" and mode.name == "mode" and network.opset < 20 <= opset:
                mode.s = mode.s.removeprefix(b"bi")
    next(entry for entry in network.model.opset_import if entry.domain in ("", "ai.onnx")).version = opset
    network.model.ir_version = max(network.model.ir_version, 10 if opset > 20 else 9)


def write_network(network: Network, path: Path) -> None:
    model, constants = network.copy().model, network.used_constants()
    for graph in all_graphs(model.graph):
        _describe_values(graph, network)
    data = onnx_files.data_file(path)
    data.unlink(missing_ok=True)
    if sum(value.nbytes for value in constants.values()) > onnx_files.EXTERNAL_DATA_ABOVE:
        with data.open("wb") as stream:
            for name, value in list(constants.items()):
                if value.size > _SMALL and network.types[name] in _WHOLE_BYTES:
                    stream.write(bytes(-stream.tell() % 64))
                    tensor = model.graph.initializer.add(name=name, data_type=network.types[name], dims=value.shape)
                    tensor.data_location = TensorProto.EXTERNAL
                    for key, entry in (("location", data.name), ("offset", stream.tell()), ("length", value.nbytes)):
                        tensor.external_data.add(key=key, value=str(entry))
                    stream.write(constants.pop(name).reshape(-1).view(np.uint8).data)
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    path.write_bytes(model.SerializeToString())


def _describe_values(graph: GraphProto, network: Network) -> None:
    """State every tensor's type: inference cannot find it again behind a plugin, or a shape that it cannot follow."""
    known, types = {value.name: value for value in graph.value_info}, network.types
    results = {value.name for value in graph.output}
    made = [name for node in graph.node for name in node.output if name in types and name not in results]
    values = [
        known.get(name) or helper.make_tensor_value_info(name, types[name], network.shapes.get(name)) for name in made
    ]
    del graph.value_info[:]
    graph.value_info.extend(values)


def copy_graph(source: Path, target: Path) -> None:
    """Copy a graph without reading its external weights."""
    onnx_files.data_file(target).unlink(missing_ok=True)
    if not onnx_files.data_file(source).exists():
        shutil.copyfile(source, target)
        return
    # A hard link would be cheaper, but onnx refuses to load external data that has one.
    shutil.copyfile(onnx_files.data_file(source), onnx_files.data_file(target))
    model = onnx.load(source, load_external_data=False)
    tensors = [tensor for graph in all_graphs(model.graph) for tensor in graph.initializer]
    tensors += [a.t for node in all_nodes(model.graph) for a in node.attribute if a.HasField("t")]
    for entry in (entry for tensor in tensors for entry in tensor.external_data if entry.key == "location"):
        entry.value = onnx_files.data_file(target).name
    target.write_bytes(model.SerializeToString())
