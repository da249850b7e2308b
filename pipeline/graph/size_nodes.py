"""Writes symbolic sizes back as the nodes that compute them."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from .ir import Decline, Value
from .sizes import Atom, Call, Expr, Monomial, Size, comes_from_floats, follows_profile, terms_of

if TYPE_CHECKING:
    from .builder import Builder

_NEARBY = 12
_OPERATORS = {"min": "Min", "max": "Max", "less": "Less", "equal": "Equal"}


def size_vector(op: Builder, items: Sequence[Size | Value], inputs_only: bool = False) -> Value:
    """A 1-D int64 tensor of sizes and of the elements of 0-d or 1-D tensors."""
    writer, parts = _SizeWriter(op, inputs_only), []
    for constant, group in itertools.groupby(items, lambda item: not isinstance(item, (Expr, Value))):
        if constant:
            parts.append(op.constant(list(group), np.int64))
        else:
            parts += [_flat(op, item) if isinstance(item, Value) else writer.element(item) for item in group]
    if len(parts) > 1:
        return op.Concat(*parts, axis=0)
    return parts[0] if parts else op.constant([], np.int64)


def _flat(op: Builder, value: Value) -> Value:
    return op.cast(value if value.facts.shape and value.rank == 1 else op.Reshape(value, [-1]), np.int64)


@dataclass(frozen=True)
class _SizeWriter:
    op: Builder
    inputs_only: bool
    """Read no tensor but the graph's inputs."""

    def element(self, size: Size) -> Value:
        op = self.op
        if not isinstance(size, Expr):
            return op.constant([size], np.int64)
        if found := self._read(size, self._holders(_NEARBY)):
            return found
        terms = []
        for monomial, scale in sorted(size.terms.items(), key=lambda term: [-atom.serial for atom in term[0]])[::-1]:
            factors = [self._atom(atom) for atom in monomial]
            if scale != 1 or not factors:
                factors.append(self.element(scale))
            terms.append(reduce(op.Mul, factors))
        return reduce(op.Add, terms)

    def _atom(self, atom: Atom) -> Value:
        op = self.op
        if isinstance(atom, Call) and atom.kind in ("floordiv", "where", *_OPERATORS):
            a, b, *rest = map(self.element, atom.arguments)
            if atom.kind == "where":
                return op.Where(op.cast(a, np.bool_), b, *rest)
            if atom.kind in _OPERATORS:
                return op.cast(op.call(_OPERATORS[atom.kind], a, b), np.int64)
            # Div rounds towards zero.
            if all(op.at_most(0, argument) for argument in atom.arguments):
                return op.Div(a, b)
            return op.Div(op.Sub(a, op.Mod(a, b)), b)
        for holder in self._holders(None):
            for size in (*(holder.facts.shape or ()), *(holder.sizes or ())):
                if found := self._solved(atom, size, holder):
                    return found
        raise Decline(f"no tensor here has the size {atom}")

    def _solved(self, atom: Atom, size: Size, holder: Value) -> Value | None:
        """The atom, from a tensor that has `scale * atom + rest`, where the inputs give the rest."""
        if not isinstance(size, Expr) or not (scale := size.terms.get((atom,))):
            return None
        rest = size - atom.size * scale
        if not all(atom not in monomial and self._is_input_size(monomial) for monomial in terms_of(rest)):
            return None
        if (value := self._read(size, [holder])) is None:
            return None
        value = value if rest == 0 else self.op.Sub(value, self.element(rest))
        return value if scale == 1 else self.op.Div(value, [scale])

    def _is_input_size(self, monomial: Monomial) -> bool:
        sizes = [size for value in self.op.context.graph.inputs for size in value.facts.shape or ()]
        return all(any(terms_of(size).keys() - {()} == {(atom,)} for size in sizes) for atom in monomial)

    def _read(self, size: Expr, holders: Iterable[Value]) -> Value | None:
        for value in holders:
            if size in (shape := value.facts.shape or ()):
                return self.op.Shape(value, start=shape.index(size), end=shape.index(size) + 1)
            if value.sizes and size in value.sizes and (comes_from_floats(size) or not follows_profile(size)):
                return self.op.Gather(_flat(self.op, value), [value.sizes.index(size)])
        return None

    def _holders(self, limit: int | None) -> Iterator[Value]:
        yield from self.op.context.graph.inputs
        yield from itertools.islice(self._upstream(), 0 if self.inputs_only else limit)

    def _upstream(self) -> Iterator[Value]:
        """The tensors that are computed before the replacement, nearest first."""
        op = self.op
        built = (output for node in op.nodes[::-1] for output in node.outputs)
        waiting: deque[Value] = deque()
        for value in itertools.chain(op.root.inputs, op.body.inputs, built, op.enclosing):
            waiting.append(value)
            yield value
        seen = set(waiting)
        while waiting:
            producer = waiting.popleft().producer
            for value in producer.inputs if producer else ():
                if value not in seen:
                    seen.add(value)
                    waiting.append(value)
                    yield value
