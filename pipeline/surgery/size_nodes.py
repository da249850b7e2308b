"""Writes symbolic sizes back as the nodes that compute them."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from .ir import Decline, Value
from .sizes import Atom, Call, Expr, Size

if TYPE_CHECKING:
    from .builder import Builder

_NEARBY = 12
_OPERATORS = {"min": "Min", "max": "Max", "less": "Less", "equal": "Equal"}


def size_vector(op: Builder, items: Sequence[Size | Value]) -> Value:
    """A 1-D int64 tensor of sizes and of the elements of 0-d or 1-D tensors."""
    parts = []
    for constant, group in itertools.groupby(items, lambda item: not isinstance(item, (Expr, Value))):
        if constant:
            parts.append(op.constant(list(group), np.int64))
        else:
            parts += [_flat(op, item) if isinstance(item, Value) else _element(op, item) for item in group]
    if len(parts) > 1:
        return op.Concat(*parts, axis=0)
    return parts[0] if parts else op.constant([], np.int64)


def _flat(op: Builder, value: Value) -> Value:
    return op.cast(value if value.facts.shape and value.rank == 1 else op.Reshape(value, [-1]), np.int64)


def _element(op: Builder, size: Size) -> Value:
    if not isinstance(size, Expr):
        return op.constant([size], np.int64)
    found = _read(op, size, op.context.graph.inputs) or _read(op, size, itertools.islice(_upstream(op), _NEARBY))
    if found:
        return found
    terms = []
    for monomial, coefficient in sorted(size.terms.items(), key=lambda term: [atom.serial for atom in term[0]])[::-1]:
        factors = [_atom(op, atom) for atom in monomial]
        terms.append(reduce(op.Mul, factors + [_element(op, coefficient)] * (coefficient != 1 or not factors)))
    return reduce(op.Add, terms)


def _atom(op: Builder, atom: Atom) -> Value:
    if isinstance(atom, Call) and atom.kind in ("floordiv", "where", *_OPERATORS):
        a, b, *rest = (_element(op, argument) for argument in atom.arguments)
        if atom.kind == "where":
            return op.Where(op.cast(a, np.bool_), b, *rest)
        if atom.kind in _OPERATORS:
            return op.cast(op.call(_OPERATORS[atom.kind], a, b), np.int64)
        # Div rounds towards zero.
        if all(op.at_most(0, argument) for argument in atom.arguments):
            return op.Div(a, b)
        return op.Div(op.Sub(a, op.Mod(a, b)), b)
    for value in itertools.chain(op.context.graph.inputs, _upstream(op)):
        for size in (*(value.facts.shape or ()), *(value.sizes or ())):
            if found := _solved(op, atom, size, value):
                return found
    raise Decline(f"no tensor here has the size {atom}")


def _solved(op: Builder, atom: Atom, size: Size, holder: Value) -> Value | None:
    """The atom, from a tensor that has `scale * atom + rest`, where the rest can be had without it."""
    if not isinstance(size, Expr) or (atom,) not in size.terms:
        return None
    scale = size.terms[atom,]
    rest = size - atom.size * scale
    if isinstance(rest, Expr) and not all(_is_input_size(op, monomial) for monomial in rest.terms if monomial):
        return None
    if isinstance(rest, Expr) and (atom,) in rest.terms:
        return None
    value = _read(op, size, [holder])
    value = value if rest == 0 else op.Sub(value, _element(op, rest))
    return value if scale == 1 else op.Div(value, [scale])


def _is_input_size(op: Builder, monomial: tuple[Atom, ...]) -> bool:
    sizes = [size for value in op.context.graph.inputs for size in value.facts.shape or () if isinstance(size, Expr)]
    return all(any(size.terms.keys() - {()} == {(atom,)} for size in sizes) for atom in monomial)


def _read(op: Builder, size: Expr, holders: Sequence[Value] | Iterator[Value]) -> Value | None:
    for value in holders:
        if size in (shape := value.facts.shape or ()):
            return op.Shape(value, start=shape.index(size), end=shape.index(size) + 1)
        if value.sizes and size in value.sizes and not all(symbol.declared for symbol in size.symbols):
            return op.Gather(_flat(op, value), [value.sizes.index(size)])
        if value.sizes and size in value.sizes and any(_is_formula(atom) for m in size.terms for atom in m):
            return op.Gather(_flat(op, value), [value.sizes.index(size)])
    return None


def _is_formula(atom: Atom) -> bool:
    return isinstance(atom, Call) and atom.kind.startswith("int(")


def _upstream(op: Builder) -> Iterator[Value]:
    """The tensors that are computed before the replacement, nearest first."""
    built = [output for node in reversed(op.nodes) for output in node.outputs]
    waiting = deque([*op.root.inputs, *op.body.inputs, *built, *op.enclosing])
    seen = set(waiting)
    while waiting:
        yield (value := waiting.popleft())
        fresh = [v for v in (value.producer.inputs if value.producer else ()) if v not in seen]
        seen.update(fresh)
        waiting += fresh
