"""Reads and writes ONNX files.

graph-surgeon's own import and export drop node metadata, cannot read external data and damage some types.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from ..errors import ConversionError, Diagnostic, InputError
from .arrays import Array
from .ir import Body, Node, Value, constant
from .onnx_files import is_packed, save_model
from .protos import attribute_protos, onnx_type
from .provenance import all_nodes
from .prover import Prover
from .weights import WeightReader

OLDEST_OPSET = 18
"""Older files are upgraded, so that rules meet one spelling of each operator."""
_STAYS_IN_GRAPH = 1024
"""Constants of up to this many elements may be shapes or axes, which ONNX Runtime reads as it loads a graph."""
_SET_ASIDE = "pth2trt.unknown"
Scope = ChainMap[str, Value]


@dataclass
class Document:
    """A graph, and what else its file held."""

    graph: Body
    header: onnx.ModelProto
    """The model with no nodes and no weights."""
    weights: WeightReader

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.header.metadata_props}


def read_graph(path: Path) -> Document:
    return read_model(onnx.load(path, load_external_data=False), WeightReader(path.parent))


def read_model(model: onnx.ModelProto, weights: WeightReader) -> Document:
    model = _upgraded(_inlined(model))
    graph, header = _Reader(opset_of(model.opset_import), weights).body(model.graph, ChainMap()), header_of(model)
    graph.ir_version, graph.declared_outputs = header.ir_version, header.graph.output
    return Document(graph, header, weights)


def header_of(model: onnx.ModelProto) -> onnx.ModelProto:
    header = onnx.ModelProto(ir_version=max(model.ir_version, 10), graph=onnx.GraphProto(output=model.graph.output))
    for name in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        setattr(header, name, getattr(model, name))
    header.opset_import.extend(model.opset_import)
    header.metadata_props.extend(model.metadata_props)
    return header


def opset_of(imports: Iterable[onnx.OperatorSetIdProto]) -> int:
    return max((entry.version for entry in imports if entry.domain in ("", "ai.onnx")), default=20)


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.functions:
        return model
    from onnx import inliner

    return inliner.inline_local_functions(model, convert_version=False)


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    if (opset := opset_of(model.opset_import)) >= OLDEST_OPSET:
        return model
    from onnx import version_converter

    try:
        upgraded = version_converter.convert_version(_with_unknown_operators_aside(model), OLDEST_OPSET)
    except (RuntimeError, ValueError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        problem = f"the graph has opset {opset}, and ONNX cannot upgrade it to {OLDEST_OPSET}"
        advice = f"export the model with opset {OLDEST_OPSET} or later"
        raise ConversionError(Diagnostic(problem, notes=(str(error),), help=advice)) from error
    metadata = {node.name: node.metadata_props for node in all_nodes(model.graph) if node.name}
    for node in all_nodes(upgraded.graph):
        if not node.metadata_props:
            node.metadata_props.extend(metadata.get(node.name, ()))
        if node.domain == _SET_ASIDE:
            node.domain = ""
    return upgraded


def _with_unknown_operators_aside(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX's converter stops at an operator that it does not know, unless that is in another domain."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.opset_import.append(helper.make_opsetid(_SET_ASIDE, 1))
    for node in all_nodes(copy.graph):
        if not node.domain and not onnx.defs.has(node.op_type):
            node.domain = _SET_ASIDE
    return copy


class _Reader:
    def __init__(self, opset: int, weights: WeightReader) -> None:
        self.opset, self.weights, self.region = opset, weights, Prover()

    def body(self, proto: onnx.GraphProto, outer: Scope) -> Body:
        body, scope = Body(proto.name or "graph", self.opset, self.region), outer.new_child()
        scope.update({tensor.name: self.weights.constant(tensor.name, tensor) for tensor in proto.initializer})
        scope.update({s.values.name: constant(self._dense(s), s.values.name) for s in proto.sparse_initializer})
        body.inputs = [Value(info.name) for info in proto.input if info.name not in scope.maps[0]]
        scope.update({value.name: value for value in body.inputs})
        # Every output is known before any node is read, since some tools write nodes out of order.
        for node in proto.node:
            if node.op_type == "Constant" and node.domain in ("", "ai.onnx"):
                scope[node.output[0]] = self._constant_node(node)
            else:
                scope.update({name: Value(name) for name in node.output if name})
        for info in (*proto.input, *proto.value_info, *proto.output):
            if info.name in scope.maps[0] and info.HasField("type"):
                scope[info.name].declared = onnx.TypeProto.FromString(info.type.SerializeToString())
        body.nodes = [self._node(node, body, scope) for node in proto.node if not _is_constant(node, scope)]
        body.outputs.extend([_lookup(scope, info.name) for info in proto.output])
        return body

    def _node(self, proto: onnx.NodeProto, body: Body, scope: Scope) -> Node:
        inputs, outputs = ([_lookup(scope, name) for name in names] for names in (proto.input, proto.output))
        attrs = {attribute.name: self._attribute(attribute, scope) for attribute in proto.attribute}
        node = Node(proto.op_type, inputs, outputs, attrs, body)
        node.name, node.domain = proto.name or proto.op_type, "" if proto.domain == "ai.onnx" else proto.domain
        node.metadata = {entry.key: entry.value for entry in proto.metadata_props}
        return node

    def _attribute(self, attribute: AttributeProto, scope: Scope) -> Any:
        if attribute.type == AttributeProto.GRAPH:
            return self.body(attribute.g, scope)
        if attribute.type == AttributeProto.TENSOR:
            return self.weights.read(attribute.t)
        value = helper.get_attribute_value(attribute)
        return [*map(_text, value)] if isinstance(value, list) else _text(value)

    def _constant_node(self, node: onnx.NodeProto) -> Value:
        attribute, name = node.attribute[0], node.output[0]
        if attribute.name == "value":
            return self.weights.constant(name, attribute.t)
        if attribute.name == "sparse_value":
            return constant(self._dense(attribute.sparse_tensor), name)
        dtype = {"value_float": np.float32, "value_int": np.int64}.get(attribute.name.removesuffix("s"), object)
        return constant(np.array(helper.get_attribute_value(attribute), dtype), name)

    def _dense(self, sparse: onnx.SparseTensorProto) -> Any:
        values, indices = self.weights.read(sparse.values), self.weights.read(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return dense


def _is_constant(node: onnx.NodeProto, scope: Scope) -> bool:
    return node.op_type == "Constant" and scope[node.output[0]].is_constant


def _lookup(scope: Scope, name: str) -> Value:
    if name and name not in scope:
        raise InputError(f"the ONNX graph reads the tensor {name!r}, which nothing makes")
    return scope[name] if name else Value("")


def _text(value: Any) -> Any:
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return value


def write_graph(document: Document, path: Path) -> None:
    model, constants = _model_and_constants(document)

    def one_at_a_time() -> Iterator[tuple[str, Array]]:
        for name, value in constants.items():
            array = np.asarray(value.peek())
            yield name, array
            if array.size > _STAYS_IN_GRAPH:
                document.weights.release_pages()

    save_model(model, path, one_at_a_time(), sum(map(byte_count, constants.values())))


def without_weights(document: Document) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A model that takes its large constants as further inputs, and their values. `GraphRunner` runs the pair."""
    model, constants = _model_and_constants(document)
    weights = {}
    for name, value in constants.items():
        array, element = np.asarray(value.peek()), onnx_type(value.dtype)
        if array.size <= _STAYS_IN_GRAPH or array.dtype.kind == "O" or is_packed(element):
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            model.graph.input.append(helper.make_tensor_value_info(name, element, array.shape))
            weights[name] = array
    return model, weights


def in_memory(document: Document) -> onnx.ModelProto:
    """A model for `read_model` to read again, with the same WeightReader: that holds its large weights."""
    model, constants = _model_and_constants(document, share_constants=False)
    for name, value in constants.items():
        if byte_count(value) <= _STAYS_IN_GRAPH * value.dtype.itemsize:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value.peek()), name))
        else:
            model.graph.initializer.append(document.weights.hold(name, value))
    return model


def _model_and_constants(document: Document, share_constants: bool = True) -> tuple[onnx.ModelProto, dict[str, Value]]:
    """The model with no initializers, and the constants that it reads, by name."""
    model, graph = onnx.ModelProto(), document.graph
    model.CopyFrom(document.header)
    model.graph.Clear()
    constants = write_body(graph, model.graph, list(document.header.graph.output), share_constants)
    domains = {"", *(node.domain for node in graph.walk())}
    versions = {entry.domain: entry.version for entry in model.opset_import} | {"": graph.opset}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(domain, versions.get(domain, 1)) for domain in sorted(domains))
    return model, constants


def write_body(
    body: Body, proto: onnx.GraphProto, outputs: list[onnx.ValueInfoProto] | None, share_constants: bool
) -> dict[str, Value]:
    """Fills in all but the initializers, and returns the constants. `outputs` are the main graph's, as declared."""
    writer = _Writer([*(value.name for value in body.inputs), *(info.name for info in outputs or ())], share_constants)
    writer.names.update({value: value.name for value in body.inputs})
    writer.body(body, proto, outputs)
    return {writer.names[value]: value for value in writer.constants}


def byte_count(value: Value) -> int:
    return math.prod(size for size in value.shape if isinstance(size, int)) * value.dtype.itemsize


class UniqueNames:
    def __init__(self, reserved: list[str]) -> None:
        self._uses = dict.fromkeys(reserved, 1)

    def take(self, wish: str) -> str:
        name = wish
        while name in self._uses:
            self._uses[wish] += 1
            name = f"{wish}_{self._uses[wish]}"
        self._uses[name] = 1
        return name


def rename_repeats(items: Sequence[Node | Value]) -> None:
    """The first holder of a name keeps it."""
    first_holders = {item.name: item for item in reversed(items)}
    names = UniqueNames(list(first_holders))
    for item in items:
        if item.name and first_holders[item.name] is not item:
            item.name = names.take(item.name)


class _Writer:
    def __init__(self, reserved: list[str], share_constants: bool) -> None:
        self._share_constants = share_constants
        """Whether small constants with the same contents are written once."""
        self.names: dict[Value, str] = {}
        self.constants: list[Value] = []
        self._tensor_names, self._node_names = UniqueNames(reserved), UniqueNames([])
        self._small_constants: dict[Any, str] = {}

    def body(self, body: Body, proto: onnx.GraphProto, declared: list[onnx.ValueInfoProto] | None = None) -> None:
        proto.name = body.name
        for value in body.inputs:
            if declared is not None and value.declared:
                proto.input.add(name=value.name, type=value.declared)
            else:
                _describe(value, proto.input.add(name=self._name(value)))
        wanted = [info.name for info in declared or ()] or [self._tensor_names.take(v.name) for v in body.outputs]
        for value, name in zip(body.outputs, wanted, strict=True):
            if value.producer and value.producer.body is body:
                self.names.setdefault(value, name)
        for node in body.nodes:
            if not node.removed:
                self._node(node, proto, set(wanted))
        for index, (value, name) in enumerate(zip(body.outputs, wanted, strict=True)):
            if self._name(value) != name:
                label = self._node_names.take(f"{name}~Identity")
                proto.node.add(op_type="Identity", name=label, input=[self._name(value)], output=[name])
            _describe(value, proto.output.add(name=name), declared[index].type if declared else None)

    def _node(self, node: Node, graph: onnx.GraphProto, outputs: set[str]) -> None:
        proto = graph.node.add(op_type=node.op, name=self._node_names.take(node.name))
        if node.domain:
            proto.domain = node.domain
        proto.input.extend(map(self._name, node.inputs))
        proto.output.extend(map(self._name, node.outputs))
        proto.attribute.extend(attribute_protos(node))
        for name, body in node.attrs.items():
            if isinstance(body, Body):
                self.body(body, proto.attribute.add(name=name, type=AttributeProto.GRAPH).g)
        for key, text in node.metadata.items():
            proto.metadata_props.add(key=key, value=text)
        for value, name in zip(node.outputs, proto.output, strict=True):
            if name and name not in outputs and (value.facts.dtype is not None or value.declared):
                _describe(value, graph.value_info.add(name=name))

    def _name(self, value: Value) -> str:
        if value.name and value not in self.names:
            key = value.key if value.is_constant and self._share_constants else value
            self.names[value] = self._small_constants.get(key) or self._tensor_names.take(value.name)
            if value.is_constant and key not in self._small_constants:
                self._small_constants[key] = self.names[value]
                self.constants.append(value)
        return self.names.get(value, "")


def _describe(value: Value, info: onnx.ValueInfoProto, original: onnx.TypeProto | None = None) -> None:
    """A size that varies is left unnamed, unless it is an output's and the file had a name for it."""
    dtype, shape = value.facts.dtype, value.facts.shape
    if dtype is None or (shape is None and original):
        if known := original or value.declared:
            info.type.CopyFrom(known)
        return
    info.type.tensor_type.elem_type = onnx_type(dtype)
    if shape is not None:
        labels = [dim.dim_param for dim in original.tensor_type.shape.dim] if original else []
        info.type.tensor_type.shape.SetInParent()
        for axis, size in enumerate(shape):
            dim = info.type.tensor_type.shape.dim.add()
            if isinstance(size, int) and size >= 0:
                dim.dim_value = size
            elif len(labels) == len(shape) and labels[axis]:
                dim.dim_param = labels[axis]
