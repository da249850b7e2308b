"""graph-surgeon's tensors, nodes and graphs, with the facts that rules ask for.

graph-surgeon compares these by structure, which makes them unhashable and every edit slow: ours compare by identity.
Its methods that go by names, or that make plain objects, are overridden to keep both kinds of bookkeeping true.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter, dtype_to_onnx
from onnx_graphsurgeon.util.misc import SynchronizedList

from ..errors import SourceLine
from .arrays import Array
from .provenance import SOURCE_KEY, decode
from .prover import Prover
from .sizes import Expr, Size, product

if TYPE_CHECKING:
    from .builder import Builder

Shape = tuple[Size, ...]
DType = np.dtype[Any]

SMALL = 64
"""The contents of an integer tensor are followed up to this many elements."""
RETURN = "<return>"
_SPREADING = ("Expand", "Reshape", "Unsqueeze", "Squeeze", "Transpose", "Tile", "Slice", "Identity", "Gather")


class Decline(Exception):
    """Raised by a rule whose pattern is there, but which cannot rewrite it. The user may be shown the reason."""

    def __init__(self, reason: str, help: str = "") -> None:
        super().__init__(reason)
        self.reason, self.help = reason, help


@dataclass(frozen=True)
class Facts:
    """What is certain of a tensor. None is "not known"."""

    dtype: DType | None = None
    shape: Shape | None = None
    contents: tuple[Any, ...] | None = None
    """The elements of a small tensor, flattened: Sizes, or FloatFormulas where it holds floats."""
    span: tuple[Size | float, Size | float] | None = None
    """Bounds on every element of an integer tensor."""


class Value(gs.Tensor):  # type: ignore[misc]
    """A tensor of the graph. `Value(...)` makes a Constant where `load` is given, and else a Variable."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __new__(cls, name: str = "", facts: Facts | None = None, load: Callable[[], Array] | None = None) -> Value:
        return object.__new__(Constant if load else Variable)

    def __init__(self, name: str, facts: Facts | None = None, load: Callable[[], Array] | None = None) -> None:
        self.name: str = name
        self.facts = facts or Facts()
        self.inputs: list[Node] = SynchronizedList(self, "outputs", [])
        self.outputs: list[Node] = SynchronizedList(self, "inputs", [])
        self.returns: list[Node] = []
        """The `<return>` node of each graph that it is an output of. graph-surgeon does not count those as nodes."""
        self.declared: onnx.TypeProto | None = None
        """What the file said, which may be stale."""
        self.from_file = False
        """Whether the file held this constant, and no rule made it."""
        self._load = load

    @property
    def dtype(self) -> DType:
        if self.facts.dtype is None:
            raise Decline(f"the type of {self.name!r} is not known")
        return self.facts.dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        """Fills in what the analysis does not know, as does setting the shape."""
        if self.facts.dtype is None and dtype is not None:
            self.facts = replace(self.facts, dtype=onnx.helper.tensor_dtype_to_np_dtype(dtype_to_onnx(dtype)))

    @property
    def shape(self) -> Shape:
        if self.facts.shape is None:
            raise Decline(f"the rank of {self.name!r} is not known")
        return self.facts.shape

    @shape.setter
    def shape(self, shape: Sequence[Any] | None) -> None:
        if self.facts.shape is None and shape is not None and all(map(_is_size, shape)):
            self.facts = replace(self.facts, shape=tuple(shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self._load is not None

    @cached_property
    def const(self) -> Array | None:
        """A constant's values, read on first use. Do not write to them."""
        return self._load() if self._load else None

    @property
    def array(self) -> Array:
        """The same, of a tensor that is known to be constant."""
        if self.const is None:
            raise Decline(f"{self.name!r} is not constant")
        return self.const

    def peek(self) -> Array | None:
        """The same, without keeping them in memory."""
        return self.const if "const" in vars(self) or not self._load else self._load()

    @cached_property
    def key(self) -> Any:
        """Equal for small constants with the same contents; any other tensor is only itself."""
        if not self.is_constant or product(self.shape) not in range(SMALL + 1) or self.dtype.kind == "O":
            return self if self.name else ""
        return self.dtype, self.shape, np.asarray(self.const).tobytes()

    @property
    def sizes(self) -> Shape | None:
        """The symbolic elements of a small integer or boolean tensor, flattened."""
        return self.facts.contents if self.facts.contents is not None and self.dtype.kind in "iub" else None

    @property
    def ints(self) -> tuple[int, ...] | None:
        """The same, where all are plain numbers."""
        numbers = tuple(size for size in self.sizes or () if isinstance(size, int))
        return numbers if self.sizes is not None and len(numbers) == len(self.sizes) else None

    @property
    def fill(self) -> Any:
        """The NumPy scalar that every element equals, or None."""
        value = self
        while node := value.made_by(*_SPREADING):
            value = node.inputs[0]
        if node := value.made_by("ConstantOfShape"):
            return np.asarray(node.attrs.get("value", np.float32(0))).flat[0]
        array = value.const
        if array is None or not array.size or array.flat[0] != array.flat[-1]:
            return None
        return array.flat[0] if (array == array.flat[0]).all() else None

    @property
    def producer(self) -> Node | None:
        return self.inputs[0] if self.inputs else None

    @property
    def users(self) -> list[Node]:
        """One entry for each use. Being an output of a graph is a use by its `<return>` node."""
        return self.outputs + self.returns if self.returns else self.outputs

    @property
    def is_output(self) -> bool:
        """Whether the main graph or a body returns it."""
        return bool(self.returns)

    def made_by(self, *operators: str) -> Node | None:
        node = self.producer
        return node if node and node.op in operators and not node.domain else None

    def to_constant(self, values: Any, data_location: object = None, export_dtype: object = None) -> Value:
        return self._change_to(constant(values, self.name))

    def to_variable(self, dtype: Any = None, shape: Sequence[Any] | None = None) -> Value:
        variable = Value(self.name, Facts(None, self.facts.shape))
        variable.dtype, variable.shape = self.facts.dtype if dtype is None else dtype, shape
        return self._change_to(variable)

    def _change_to(self, other: Value) -> Value:
        become(self, other)
        for user in self.users:
            user.mark_stale()
        return self

    def copy(self) -> gs.Tensor:
        from .surgeon import plain_tensor

        return plain_tensor(self)

    def __str__(self) -> str:
        return f"{self.name}: {self.facts.dtype}{'' if self.facts.shape is None else list(self.facts.shape)}"

    __repr__ = __str__


class Variable(Value, gs.Variable):  # type: ignore[misc]
    type = "tensor_type"


class Constant(Value, gs.Constant):  # type: ignore[misc]
    data_location = _export_dtype = None

    @property
    def values(self) -> Array:
        return np.asarray(self.const)

    @values.setter
    def values(self, values: Array) -> None:
        self.to_constant(values)

    def equals(self, other: Constant) -> bool:
        """Whether both hold the same. Two that come from one place are not read."""
        if self._load is other._load:
            return True
        return self.dtype == other.dtype and np.array_equal(np.asarray(self.peek()), np.asarray(other.peek()))


def _is_size(size: object) -> bool:
    return isinstance(size, Expr) or (isinstance(size, int) and size >= 0)


def become(target: Any, model: Value | Node) -> None:
    """Makes a tensor or a node into one like the model. It keeps its identity, and so its place in the graph."""
    links = {name: value for name, value in vars(target).items() if name in ("inputs", "outputs", "returns")}
    target.__class__, target.__dict__ = type(model), vars(model) | links


def constant(array: Any, name: str = "constant") -> Value:
    values = np.asarray(array)
    return lazy_constant(name, values.dtype, values.shape, lambda: values)


def lazy_constant(name: str, dtype: DType, shape: tuple[int, ...], load: Callable[[], Array]) -> Value:
    value = Value(name, Facts(dtype, shape), load)
    if dtype.kind in "iub" and 0 <= np.prod(shape) <= 1 << 20 and (array := value.const) is not None:
        contents = tuple(map(int, array.flat)) if array.size <= SMALL else None
        value.facts = Facts(dtype, shape, contents, (int(array.min()), int(array.max())) if array.size else None)
    return value


class Node(gs.Node):  # type: ignore[misc]
    """An operator. An optional input or output that is left out is a Value with no name."""

    __eq__, __hash__ = object.__eq__, object.__hash__
    op: str
    name: str
    domain: str
    attrs: dict[str, Any]
    inputs: list[Value]
    outputs: list[Value]

    def __init__(
        self, op: str, inputs: Sequence[Value], outputs: Sequence[Value], attrs: dict[str, Any], body: Body
    ) -> None:
        super().__init__(op, "", attrs, inputs, outputs, "")
        self.body = body
        self.metadata: dict[str, str] = {}
        self.stale = True
        """The facts of its inputs have changed since its outputs' were worked out."""
        self.removed = False
        self.marks: set[str] = set()
        """Notes that a rule leaves for itself. They are not saved."""
        self.generation = 0
        """How many rewrites lie between this node and the file."""
        for inner in self.bodies:
            inner.owner = self

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) and self.inputs[index].name else None

    def output(self, index: int) -> Value | None:
        """The output, if something uses it."""
        return self.outputs[index] if index < len(self.outputs) and self.outputs[index].users else None

    @property
    def full_name(self) -> str:
        """The operator, with its domain unless that is the standard one."""
        return f"{self.domain}::{self.op}" if self.domain else self.op

    @property
    def source(self) -> SourceLine | None:
        return decode(self.metadata[SOURCE_KEY]) if SOURCE_KEY in self.metadata else None

    @property
    def bodies(self) -> list[Body]:
        return [attribute for attribute in self.attrs.values() if isinstance(attribute, Body)]

    def reads(self) -> list[Value]:
        """Its inputs, and whatever the nodes in its bodies read."""
        return [*self.inputs, *(v for body in self.bodies for n in (*body.nodes, body.exit) for v in n.reads())]

    def mark_stale(self) -> None:
        node: Node | None = self
        while node:
            node.stale, node = True, node.body.owner


class Body(gs.Graph):  # type: ignore[misc]
    """The main graph, a branch of an If, or the body of a Loop."""

    __eq__, __hash__ = object.__eq__, object.__hash__
    name: str
    opset: int
    nodes: list[Node]
    inputs: list[Value]

    def __init__(self, name: str, opset: int, region: Prover) -> None:
        self.exit = Node(RETURN, [], [], {}, self)
        del self.exit.inputs
        self.exit.inputs = SynchronizedList(self.exit, "returns", [])
        super().__init__(name=name, opset=opset)
        self.region = region
        self.owner: Node | None = None
        self.declared_outputs: Sequence[onnx.ValueInfoProto] = ()
        """The main graph's outputs as the file names them, whichever tensors stand in their places by now."""
        self.builder: Builder | None = None
        """The one that a rule is working with. Nodes that graph-surgeon's API adds count as built by it."""

    @property
    def outputs(self) -> list[Value]:
        return self.exit.inputs

    @outputs.setter
    def outputs(self, outputs: list[Value]) -> None:
        if not all(isinstance(output, Value) for output in outputs):
            self.adopt_additions()
        self.exit.inputs = outputs

    def scopes(self) -> list[Body]:
        """Itself, then each body around it. The last is the main graph."""
        return [self, *self.owner.body.scopes()] if self.owner else [self]

    def walk(self) -> Iterator[Node]:
        """Every node, those in nested bodies too."""
        for node in self.nodes:
            if not node.removed:
                yield node
                for body in node.bodies:
                    yield from body.walk()

    def sort(self) -> None:
        """Drops removed nodes, and moves a node only where a use comes before it."""
        self.adopt_additions()
        ordered: dict[Node, None] = {}
        waiting = [(node, False) for node in reversed(self.nodes) if not node.removed]
        opened: set[Node] = set()
        while waiting:
            node, ready = waiting.pop()
            if ready:
                ordered[node] = None
            elif node not in opened:
                opened.add(node)
                waiting.append((node, True))
                producers = (value.producer for value in reversed(node.reads()))
                waiting += [(p, False) for p in producers if p and p.body is self and p not in opened]
        self.nodes = list(ordered)

    def toposort(self, recurse_subgraphs: bool = True, recurse_functions: bool = True, mode: str = "full") -> Body:
        self.sort()
        if recurse_subgraphs:
            for body in self.subgraphs():
                body.toposort()
        return self

    def cleanup(
        self,
        remove_unused_node_outputs: bool = False,
        recurse_subgraphs: bool = True,
        remove_unused_graph_inputs: bool = False,
        recurse_functions: bool = True,
    ) -> Body:
        """Removes the nodes that no output depends on, and sorts the rest."""
        self.adopt_additions()
        if recurse_subgraphs:
            for body in self.subgraphs():
                body.cleanup(remove_unused_node_outputs)
        for value in self.inputs:
            value.inputs.clear()
        remove_unused(self.nodes)
        self.sort()
        if remove_unused_node_outputs:
            for node in self.nodes:
                node.outputs = [value for value in node.outputs if value.users or not value.name]
        if remove_unused_graph_inputs:
            self.inputs = [value for value in self.inputs if value.users]
        return self

    def layer(self, *arguments: Any, **keywords: Any) -> list[Value]:
        outputs: list[Value] = super().layer(*arguments, **keywords)
        self.adopt_additions()
        return outputs

    def tensors(self, check_duplicates: bool = False) -> dict[str, Value]:
        from .surgeon import name_tensors_apart

        name_tensors_apart(self)
        tensors: dict[str, Value] = super().tensors(check_duplicates)
        return tensors

    def copy(self, tensor_map: dict[str, gs.Tensor] | None = None) -> gs.Graph:
        """A plain graph-surgeon graph, which is free to edit. Its weights are read when they are asked for."""
        from .surgeon import plain_graph

        return plain_graph(self, tensor_map or {})

    def adopt_additions(self) -> None:
        """Makes ours of the plain nodes that graph-surgeon's API has added."""
        if plain := [node for node in self.nodes if not isinstance(node, Node)]:
            from .surgeon import adopt_nodes

            adopt_nodes(plain, self)


_export_plain_graph = OnnxExporter.export_graph


def _export_graph(graph: gs.Graph, *arguments: Any, **keywords: Any) -> Any:
    return _export_plain_graph(graph.copy() if isinstance(graph, Body) else graph, *arguments, **keywords)


# `gs.export_onnx` has no hook for subclasses, and cannot read what rules are promised: symbolic sizes, arrays as
# attributes, and a Decline for what is unknown. So it is handed a plain copy. Other graphs pass through untouched.
OnnxExporter.export_graph = staticmethod(_export_graph)


def replace_uses(old: Value, new: Value) -> None:
    users = list(old.users)
    list.extend(new.outputs, old.outputs)
    list.clear(old.outputs)
    new.returns, old.returns = new.returns + old.returns, []
    for user in dict.fromkeys(users):
        # Going round graph-surgeon's own bookkeeping avoids a search of the user list for each use.
        list.__setitem__(user.inputs, slice(None), [new if value is old else value for value in user.inputs])
        if new.facts != old.facts or new.is_constant:
            user.mark_stale()


def remove_unused(nodes: Iterable[Node | None]) -> None:
    """Removes those of the nodes that nothing reads, and then whatever only they read."""
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node and not node.removed and not any(output.users for output in node.outputs):
            waiting += [value.producer for value in node.reads()]
            detach(node)


def detach(node: Node) -> None:
    node.removed = True
    node.inputs.clear()
    for body in node.bodies:
        for inner in (*body.nodes, body.exit):
            detach(inner)
