"""Graphs as shared expressions: the same computation in two graphs becomes the same object."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

_HASHED_BYTES = 1 << 22


@dataclass(eq=False)
class OnnxExpr:
    """One value. A node's outputs are the expressions that pick from it, so a node is one too."""

    kind: str
    """`input`, `constant`, `node`, `pick` or `choice`."""
    key: Any
    """Equal for expressions that do the same thing to their operands."""
    operands: tuple[OnnxExpr | None, ...]
    serial: int
    """Rises from operands to users."""
    original: Any = None
    """The ir.Value or ir.Node that it was read from."""
    shapes: set[Any] = field(default_factory=set)
    """Its symbolic shape, in each graph that it was read from."""


class Exprs:
    def __init__(self) -> None:
        self._known: dict[Any, OnnxExpr] = {}
        self._serials = itertools.count()

    def make(self, kind: str, key: Any, operands: Sequence[OnnxExpr | None] = (), original: Any = None) -> OnnxExpr:
        identity = (kind, key, tuple(operands))
        if identity not in self._known:
            self._known[identity] = OnnxExpr(kind, key, tuple(operands), next(self._serials), original)
        return self._known[identity]

    def constant(self, value: ir.Value) -> OnnxExpr:
        tensor = value.const_value
        assert tensor is not None
        # A large tensor is a weight, and each graph refers to the model's one copy of it.
        is_weight = tensor.nbytes > _HASHED_BYTES and hasattr(tensor.raw, "data_ptr")
        content = (tensor.raw.data_ptr(), tensor.raw.stride()) if is_weight else _digest(tensor.tobytes())
        return self.make("constant", (tensor.dtype, tuple(tensor.shape), content), original=value)

    def node(self, node: ir.Node, operands: Sequence[OnnxExpr | None]) -> list[OnnxExpr]:
        """The expressions of a node's outputs. Its operands are its inputs, then what its bodies capture."""
        attributes = tuple(
            (name, id(attribute) if attribute.type == ir.AttributeType.GRAPH else _serialised(attribute))
            for name, attribute in sorted(node.attributes.items())
        )
        made = self.make("node", (node.domain, node.op_type, attributes, len(node.outputs)), operands, node)
        return [self.make("pick", index, [made], value) for index, value in enumerate(node.outputs)]

    def read(
        self, graph: ir.Graph, shape_of: Callable[[ir.Value], Any], inputs: Sequence[OnnxExpr] = ()
    ) -> list[OnnxExpr]:
        """The expressions of a graph's outputs, computed from its own inputs or from these."""
        exprs = {value: self.make("input", index, original=value) for index, value in enumerate(graph.inputs)}
        exprs |= zip(graph.inputs, inputs, strict=False)
        exprs |= {value: self.constant(value) for value in graph.initializers.values()}
        for node in graph:
            if node.op_type == "Constant" and (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
                exprs[node.outputs[0]] = self.constant(ir.val(node.outputs[0].name, const_value=tensor))
            else:
                operands = [exprs[value] if value else None for value in (*node.inputs, *captured_by(node))]
                exprs |= zip(node.outputs, self.node(node, operands), strict=True)
        for value, expr in exprs.items():
            expr.shapes.add(shape_of(value))
        return [exprs[value] for value in graph.outputs]


def _digest(data: Any) -> bytes:
    return hashlib.sha256(data).digest()


def _serialised(attribute: ir.Attr) -> bytes:
    return _digest(ir.serde.serialize_attribute(attribute).SerializeToString())


def captured_by(node: ir.Node) -> list[ir.Value]:
    """The outer values that a node's bodies read."""
    bodies = [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]
    inner = [inner for body in bodies for inner in body.all_nodes()]
    own = {value for n in inner for value in n.outputs}
    for graph in [*bodies, *(nested for body in bodies for nested in body.subgraphs())]:
        own.update(graph.inputs, graph.initializers.values())
    return list(dict.fromkeys(value for n in inner for value in n.inputs if value and value not in own))


def reachable(roots: Iterable[OnnxExpr | None]) -> set[OnnxExpr]:
    seen: set[OnnxExpr] = set()
    pending = list(roots)
    while pending:
        if (expr := pending.pop()) and expr not in seen:
            seen.add(expr)
            pending += expr.operands
    return seen
