"""Builds the nodes of a replacement: `op.Slice(x, [0], [n], [1])`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..config.fix_section import FixSettings
from ..config.profile import Profile
from .ir import Body, Decline, Facts, Node, Value, constant, detach
from .operands import arrange, as_values
from .protos import onnx_type
from .prover import Prover
from .shapes import refresh
from .shapes.control import loop_inputs
from .shapes.spans import numbers, span_in
from .size_nodes import size_vector
from .sizes import Bounds, Size, follows_profile

END = np.iinfo(np.int64).max
"""As the end of a slice: all the rest."""


@dataclass
class Context:
    """What all the rules of one run share."""

    graph: Body
    profile: Profile
    settings: FixSettings
    memo: dict[Any, Any] = field(default_factory=dict)
    """For rules that remember earlier nodes. It is emptied before each sweep over the graph."""


class Builder:
    """Any ONNX operator is a method, and returns a Value whose type and shape are known at once.

    Nothing that it builds is part of the graph until the driver accepts the rule's result.
    """

    def __init__(self, context: Context, root: Node, body: Body | None = None) -> None:
        self.context, self.root, self.body = context, root, body or root.body
        self.nodes: list[Node] = []
        self.enclosing: list[Value] = []
        """In a body that is being built: what was built before it."""
        self.body.builder = self

    @property
    def graph(self) -> Body:
        """The graph, or the If or Loop body, that the node lies in, as it is now."""
        return self.body.toposort(recurse_subgraphs=False)

    @property
    def region(self) -> Prover:
        return self.body.region

    @property
    def settings(self) -> FixSettings:
        return self.context.settings

    @property
    def target(self) -> str:
        return self.context.settings.target

    @property
    def profile(self) -> Profile:
        return self.context.profile

    @property
    def opset(self) -> int:
        return self.body.opset

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        if not operator[:1].isupper():
            raise AttributeError(operator)
        return partial(self.call, operator)

    def call(self, operator: str, /, *inputs: Any, **attributes: Any) -> Value:
        return self.multi(operator, 1, *inputs, **attributes)[0]

    def multi(self, operator: str, outputs: int, /, *inputs: Any, **attributes: Any) -> list[Value]:
        """An operator with several outputs. One outside the standard domain is `domain::Name`."""
        domain, _, name = operator.rpartition("::")
        operands, attrs = arrange(operator, self.opset, inputs, attributes)
        values = as_values(self, operator, operands)
        node = Node(name, values, [Value(name) for _ in range(outputs)], attrs, self.body)
        node.name, node.domain = f"{self.root.name.partition('~')[0]}~{name}", domain
        self.add(node)
        return list(node.outputs)

    def add(self, node: Node) -> None:
        """Counts a new node as built here. It gets the root's source line, unless it has one."""
        node.metadata, node.generation = node.metadata or self.root.metadata, self.root.generation + 1
        self.nodes.append(node)
        refresh(node)

    def constant(self, values: Any, dtype: Any = None) -> Value:
        """Python floats become float32; an array keeps its type."""
        array = np.asarray(values, dtype)
        plain = dtype is None and array.dtype == np.float64 and not isinstance(values, (np.ndarray, np.generic))
        return constant(array.astype(np.float32) if plain else array)

    def cast(self, x: Value, dtype: Any) -> Value:
        return x if x.facts.dtype is not None and x.dtype == dtype else self.Cast(x, to=onnx_type(dtype))

    def size(self, size: Size) -> Value:
        """A size as a 0-d int64 tensor."""
        return self.Squeeze(size_vector(self, [size]), [0]) if not isinstance(size, int) else self.constant(size)

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        """A Reshape in which a size of 0 means 0."""
        may_be_zero = any(size != -1 and self.bounds(size)[0] <= 0 for size in shape)
        return self.Reshape(x, list(shape), allowzero=1 if may_be_zero else None)

    def slice(self, x: Value, axis: int, start: Size | Value, end: Size | Value = END, step: int = 1) -> Value:
        return self.Slice(x, [start], [end], [axis], [step])

    def bounds(self, size: Size) -> Bounds:
        return self.region.bounds(size)

    def upper(self, size: Size) -> int:
        if math.isinf(high := self.bounds(size)[1]):
            raise Decline("a size depends on the data, and nothing bounds it")
        return int(high)

    def value_bounds(self, x: Value) -> Bounds:
        return numbers(span_in(x, self.region), self.region)

    def data_dependent(self, item: Size | Value) -> bool:
        """Whether a size, or a tensor's shape, may depend on more than the shapes of the graph's inputs."""
        sizes = item.facts.shape if isinstance(item, Value) else (item,)
        return sizes is None or not all(map(follows_profile, sizes))

    def equal(self, a: Size, b: Size) -> bool:
        """Whether the two are equal at every size in the profile."""
        return self.region.equal(a, b)

    def same_shape(self, a: Sequence[Size], b: Sequence[Size]) -> bool:
        return self.region.same_shape(tuple(a), tuple(b))

    def at_most(self, a: Size, b: Size) -> bool:
        return self.region.at_most(a, b)

    def minimum(self, a: Size, b: Size) -> Size:
        return self.region.minimum(a, b)

    def maximum(self, a: Size, b: Size) -> Size:
        return self.region.maximum(a, b)

    def assume(
        self, x: Value, shape: Sequence[Size] | None = None, bounds: tuple[Size, Size] | None = None, dtype: Any = None
    ) -> Value:
        """States of a tensor built here what the rule knows and the analysis cannot work out."""
        if x.producer in self.nodes:
            x.facts = replace(x.facts, shape=x.facts.shape if shape is None else tuple(shape))
            x.facts = replace(x.facts, dtype=x.facts.dtype if dtype is None else np.dtype(dtype))
            if bounds is not None:
                contents = None if x.sizes is None else tuple(self.region.unknown(*bounds) for _ in x.sizes)
                x.facts = replace(x.facts, span=bounds, contents=contents)
        return x

    def branch(
        self,
        condition: Value,
        then: Callable[[Builder], Sequence[Value]],
        otherwise: Callable[[Builder], Sequence[Value]],
    ) -> list[Value]:
        """An If. Each side is a function of a builder of its own."""
        first = self._body([], then)
        try:
            second = self._body([], otherwise)
        except Decline:
            first.outputs.clear()
            _drop_unused(first.nodes)
            raise
        return self.multi("If", len(first.outputs), condition, then_branch=first, else_branch=second)

    def loop(
        self,
        trips: Size | Value | None,
        condition: Value | None,
        carried: Sequence[Value],
        step: Callable[..., tuple[Value | None, Sequence[Value], Sequence[Value]]],
    ) -> list[Value]:
        """A Loop, whose carried values keep their shapes. Returns their last values, then the stacked scans.

        `step(op, iteration, *carried)` returns the next condition or None, the next carried values, and the scans.
        """
        count = trips if trips is None or isinstance(trips, Value) else self.size(trips)

        def build(op: Builder, iteration: Value, _running: Value, *state: Value) -> list[Value]:
            goes_on, following, scans = step(op, iteration, *state)
            return [goes_on or op.constant(True), *following, *scans]

        body = self._body(loop_inputs(count, [value.facts for value in carried], self.region), build)
        if condition is None and body.outputs[0].ints != (1,):
            condition = self.constant(True)
        return self.multi("Loop", len(body.outputs) - 1, count, condition, *carried, body=body)

    def inline(self, body: Body, *inputs: Value) -> list[Value]:
        """Copies a body's nodes to here, and returns what it returned."""
        return self._inline(body, dict(zip(body.inputs, inputs, strict=True)))

    def copy(self, node: Node, inputs: Sequence[Value], **attributes: Any) -> list[Value]:
        """The same operator and source line, on other inputs or with some attributes changed."""
        return self._copy(node, inputs, {}, attributes)

    def discard(self) -> None:
        """Takes back whatever was built and is not used."""
        _drop_unused(self.nodes)

    def _inline(self, body: Body, copies: dict[Value, Value]) -> list[Value]:
        for node in body.nodes:
            if not node.removed:
                outputs = self._copy(node, [copies.get(value, value) for value in node.inputs], copies, {})
                copies.update(zip(node.outputs, outputs, strict=True))
        return [copies.get(value, value) for value in body.outputs]

    def _copy(
        self, node: Node, inputs: Sequence[Value], copies: dict[Value, Value], changes: dict[str, Any]
    ) -> list[Value]:
        attrs = {k: self._copy_body(v, copies) if isinstance(v, Body) else v for k, v in (node.attrs | changes).items()}
        outputs = [Value(value.name) for value in node.outputs]
        for old, new in zip(node.outputs, outputs, strict=True):
            new.declared = old.declared if list(inputs) == node.inputs or old.facts.dtype is None else None
        copy = Node(node.op, inputs, outputs, {k: v for k, v in attrs.items() if v is not None}, self.body)
        copy.name, copy.domain, copy.marks = node.name, node.domain, set(node.marks)
        copy.metadata = node.metadata
        self.add(copy)
        return outputs

    def _copy_body(self, body: Body, copies: dict[Value, Value]) -> Body:
        def build(op: Builder, *inputs: Value) -> list[Value]:
            copies.update(zip(body.inputs, inputs, strict=True))
            return op._inline(body, copies)

        return self._body([value.facts for value in body.inputs], build)

    def _body(self, inputs: Sequence[Facts], build: Callable[..., Sequence[Value]]) -> Body:
        body = Body("body", self.opset, self.region)
        body.owner = self.root
        body.inputs = [Value("state", facts) for facts in inputs]
        inner = Builder(self.context, self.root, body)
        inner.enclosing = [*(v for node in reversed(self.nodes) for v in node.outputs), *self.enclosing]
        try:
            body.outputs.extend(list(build(inner, *body.inputs)))
        finally:
            inner.discard()
            body.nodes, body.builder = inner.nodes, None
        return body


def _drop_unused(nodes: list[Node]) -> None:
    for node in reversed(nodes):
        if not node.removed and not any(output.users for output in node.outputs):
            detach(node)
