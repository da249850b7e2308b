"""Converts between our graph and graph-surgeon's plain objects. A weight is read only when its values are asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper, numpy_helper
from onnx_graphsurgeon.exporters.onnx_exporter import dtype_to_onnx
from onnx_graphsurgeon.importers.onnx_importer import OnnxImporter
from onnx_graphsurgeon.ir.tensor import LazyValues

from ..config.profile import Profile
from .files import byte_count, read_model, rename_repeats, write_body
from .ir import Body, Facts, Node, Value, become, constant
from .operands import normal_attribute
from .protos import numpy_type, schema_of
from .prover import Prover
from .shapes import declare_inputs, refresh
from .sizes import Expr, follows_profile
from .weights import WeightReader


class _LazyWeight(LazyValues):  # type: ignore[misc]
    """graph-surgeon's own lazy values cannot read an external file."""

    def __init__(self, source: Value, after_loading: Callable[[], None] = lambda: None) -> None:
        self.source, self._after_loading = source, after_loading
        self.shape, self.dtype, self.nbytes = source.shape, source.dtype, byte_count(source)

    def load(self) -> Any:
        """A copy, since scripts write to it."""
        values = np.array(self.source.peek())
        self._after_loading()
        return values

    @property
    def tensor(self) -> onnx.TensorProto:
        """What `gs.export_onnx` writes."""
        return numpy_helper.from_array(np.asarray(self.source.peek()))


def import_model(model: onnx.ModelProto, weights: WeightReader, profile: Profile) -> gs.Graph:
    """What `gs.import_onnx(onnx.load(...))` gives, with types and shapes, and without loading the weights."""
    graph = gs.import_onnx(model)
    _fill_in_shapes(graph, read_model(model, weights).graph, profile)
    for tensor in _constants_in(graph):
        if type(tensor._values) is LazyValues:
            source = weights.constant(tensor.name, tensor._values.tensor)
            tensor.values, tensor.data_location = _LazyWeight(source, weights.release_pages), None
    return graph


def _fill_in_shapes(graph: gs.Graph, analysed: Body, profile: Profile) -> None:
    """Scripts read the shapes that exporters leave, and `export` drops."""
    declare_inputs(analysed, profile)
    for node in analysed.toposort().nodes:
        refresh(node)
    made = [value for node in analysed.walk() for value in node.outputs]
    uses = Counter(value.name for value in made)
    known = {value.name: value.facts for value in made if uses[value.name] == 1}
    for inner in (graph, *graph.subgraphs(recursive=True)):
        for tensor in (tensor for node in inner.nodes for tensor in node.outputs):
            facts = known.get(tensor.name, Facts())
            if facts.dtype is not None and facts.shape is not None:
                tensor.dtype = facts.dtype
                tensor.shape = _dimensions(facts.shape)


def _constants_in(graph: gs.Graph) -> Iterator[gs.Constant]:
    for inner in (graph, *graph.subgraphs(recursive=True)):
        yield from (tensor for tensor in inner.outputs if isinstance(tensor, gs.Constant))
        for node in inner.nodes:
            yield from (item for item in (*node.inputs, *node.attrs.values()) if isinstance(item, gs.Constant))


def plain_tensor(value: Value) -> gs.Tensor:
    if value.is_constant:
        return gs.Constant(value.name, _LazyWeight(value))
    shape = value.facts.shape
    return gs.Variable(value.name, value.facts.dtype, None if shape is None else _dimensions(shape))


def plain_graph(body: Body, outer: dict[str, gs.Tensor]) -> gs.Graph:
    """Goes through our writer, which names the outputs as the file did, and gives each a node of its own."""
    name_tensors_apart(body)
    has_its_outputs = body.owner is None and len(body.declared_outputs) == len(body.outputs)
    proto = onnx.GraphProto()
    constants = write_body(body, proto, list(body.declared_outputs) if has_its_outputs else None, share_constants=False)
    known = outer | {name: gs.Constant(name, _LazyWeight(value)) for name, value in constants.items()}
    return OnnxImporter.import_graph(proto, known, opset=body.opset, ir_version=body.ir_version)


def name_tensors_apart(body: Body) -> None:
    """Our tensors need unique names only in a file, and graph-surgeon's at all times."""
    root = body.scopes()[-1]
    # A body that is still being built cannot be reached from the root.
    graphs = [root.toposort(), *root.subgraphs(recursive=True), body.toposort()]
    values = [value for graph in graphs for value in (*graph.inputs, *graph.outputs)]
    values += [value for graph in graphs for node in graph.nodes for value in (*node.inputs, *node.outputs)]
    rename_repeats(list(dict.fromkeys(values)))


def adopt_graph(graph: gs.Graph, opset: int, region: Prover) -> Body:
    """A Body of a plain graph's nodes and tensors, which become ours in place."""
    body = Body(graph.name, opset, region)
    body.nodes, body.inputs = list(graph.nodes), [adopt_tensor(tensor) for tensor in graph.inputs]
    body.adopt_additions()
    body.outputs.extend([adopt_tensor(tensor) for tensor in graph.outputs])
    return body


def adopt_nodes(nodes: list[gs.Node], body: Body) -> None:
    for node in nodes:
        for tensor in (*node.inputs, *node.outputs):
            adopt_tensor(tensor)
        ours = Node(node.op, [], [], {name: _attribute(value, body) for name, value in node.attrs.items()}, body)
        ours.name, ours.domain = node.name or node.op, "" if node.domain in (None, "ai.onnx") else node.domain
        become(node, ours)
        for inner in node.bodies:
            inner.owner = node
        _move_attributes_to_inputs(node)
    if body.builder:
        for node in nodes:
            body.builder.add(node)
            for inner in node.bodies:
                for nested in inner.walk():
                    nested.metadata = node.metadata


def _move_attributes_to_inputs(node: Node) -> None:
    """Scripts for an older opset give as attributes what ONNX has since made inputs, such as `axes`."""
    schema = None if node.domain else schema_of(node.op, node.body.opset)
    for index, formal in enumerate(schema.inputs if schema else ()):
        if formal.name in node.attrs and node.input(index) is None:
            array = np.asarray(node.attrs.pop(formal.name))
            node.inputs.extend([Value("") for _ in range(len(node.inputs), index + 1)])
            node.inputs[index] = constant(array.astype(np.float32) if array.dtype == np.float64 else array, formal.name)


def adopt_tensor(tensor: gs.Tensor) -> Value:
    if not isinstance(tensor, Value):
        become(tensor, _our_constant(tensor) if isinstance(tensor, gs.Constant) else _our_variable(tensor))
    value: Value = tensor
    return value


def _our_constant(tensor: gs.Constant) -> Value:
    if isinstance(tensor._values, _LazyWeight):
        source = tensor._values.source
        return Value(tensor.name, source.facts, source._load)
    # A Variable that `to_constant` has changed has no export type.
    dtype = getattr(tensor, "_export_dtype", None) or tensor.dtype
    return constant(np.asarray(tensor.values, numpy_type(dtype_to_onnx(dtype))), tensor.name)


def _our_variable(tensor: gs.Variable) -> Value:
    value = Value(tensor.name)
    if tensor.dtype is not None and getattr(tensor, "type", "tensor_type") == "tensor_type":
        shape = None if tensor.shape is None else _dimensions(tensor.shape)
        value.declared = helper.make_tensor_type_proto(dtype_to_onnx(tensor.dtype), shape)
    return value


def _dimensions(shape: Any) -> list[int | str | None]:
    """As ONNX has them. A size that follows the config's dimensions is spelled out."""
    named = [str(size) if isinstance(size, Expr) and follows_profile(size) else size for size in shape]
    return [size if isinstance(size, (int, str)) else None for size in named]


def _attribute(value: Any, body: Body) -> Any:
    if isinstance(value, gs.Graph) and not isinstance(value, Body):
        return adopt_graph(value, body.opset, body.region)
    if isinstance(value, gs.Constant):
        return np.array(value.values)
    return normal_attribute(value)
