"""graph-surgeon's tensors, nodes and graphs, with the facts that rules ask for.

graph-surgeon compares these by structure, which makes them unhashable and every edit slow: ours compare by identity.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.util.misc import SynchronizedList

from ..errors import SourceLine
from .arrays import Array
from .provenance import SOURCE_KEY, decode
from .region import Region
from .sizes import Size, product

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
    """The elements of a small tensor, flattened: Sizes, or Formulas where it holds floats."""
    span: tuple[Size | float, Size | float] | None = None
    """Bounds on every element of an integer tensor."""


class Value(gs.Variable):  # type: ignore[misc]
    """A tensor of the graph, constant or not."""

    __eq__, __hash__, __setattr__ = object.__eq__, object.__hash__, object.__setattr__

    def __init__(self, name: str, facts: Facts | None = None, load: Callable[[], Array] | None = None) -> None:
        self.name: str = name
        self.facts = facts or Facts()
        self.inputs: list[Node] = SynchronizedList(self, "outputs", [])
        self.outputs: list[Node] = SynchronizedList(self, "inputs", [])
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

    @property
    def shape(self) -> Shape:
        if self.facts.shape is None:
            raise Decline(f"the rank of {self.name!r} is not known")
        return self.facts.shape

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
        return self.outputs

    @property
    def is_output(self) -> bool:
        """Whether the main graph or a body returns it."""
        return any(user.op == RETURN for user in self.users)

    def made_by(self, *operators: str) -> Node | None:
        node = self.producer
        return node if node and node.op in operators and not node.domain else None

    def __str__(self) -> str:
        return f"{self.name}: {self.facts.dtype}{'' if self.facts.shape is None else list(self.facts.shape)}"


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

    __eq__, __hash__, __setattr__ = object.__eq__, object.__hash__, object.__setattr__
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

    __eq__, __hash__, __setattr__ = object.__eq__, object.__hash__, object.__setattr__
    name: str
    opset: int
    nodes: list[Node]
    inputs: list[Value]

    def __init__(self, name: str, opset: int, region: Region) -> None:
        super().__init__(name=name, opset=opset)
        self.region = region
        self.owner: Node | None = None
        self.exit = Node(RETURN, [], [], {}, self)
        self.outputs: list[Value] = self.exit.inputs

    def walk(self) -> Iterator[Node]:
        """Every node, those in nested bodies too."""
        for node in self.nodes:
            if not node.removed:
                yield node
                for body in node.bodies:
                    yield from body.walk()

    def sort(self) -> None:
        """Drops removed nodes, and moves a node only where a use comes before it."""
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


def replace_uses(old: Value, new: Value) -> None:
    users = list(old.users)
    list.clear(old.users)
    list.extend(new.users, users)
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
