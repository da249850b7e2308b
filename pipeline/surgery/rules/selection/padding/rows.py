"""Tensors whose real rows come first, followed by padding of any value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....rule import Builder, Decline, Expr, Node, Size, Value
from ...blocks import extended, positions

Handler = Callable[[Node, "Rows"], "Value | Sequence[Value]"]
"""Builds a node's outputs from padded inputs: padded where they have the count in their shape, and else exact."""


def is_atom(size: Expr) -> bool:
    return [(len(monomial), factor) for monomial, factor in size.terms.items()] == [(1, 1)]


def _linear(size: Size, count: Expr) -> tuple[Size, Size]:
    """`size` as `scale * count + rest`."""
    if not isinstance(size, Expr):
        return 0, size
    ((atom,),) = count.terms
    scale: Size = 0
    for monomial, factor in size.terms.items():
        if atom in monomial:
            others = list(monomial)
            others.remove(atom)
            scale += Expr({tuple(others): factor}) if others else factor
    return scale, size - scale * count


@dataclass
class Rows:
    """One size that depends on the data, and the padded stand-ins of the tensors that have it."""

    op: Builder
    handlers: Mapping[str, Handler]
    count: Expr
    capacity: Size
    real_count: Value
    stand_ins: dict[Value, Value]
    _rebuilt: dict[Node, list[Value]] = field(default_factory=dict)

    @staticmethod
    def axes_of(value: Value, count: Expr) -> list[int]:
        return [axis for axis, size in enumerate(value.shape) if _linear(size, count)[0] != 0]

    def axes(self, value: Value) -> list[int]:
        """The axes that have padding."""
        return self.axes_of(value, self.count) if value.name else []

    def is_padded(self, value: Value) -> bool:
        return bool(self.axes(value))

    def involves(self, size: Size) -> bool:
        return isinstance(size, Expr) and bool(size.symbols & self.count.symbols)

    def _parts(self, size: Size) -> tuple[Size, Size]:
        scale, rest = _linear(size, self.count)
        if scale != 0 and (self.involves(scale) or self.involves(rest)):
            raise Decline(f"the size {size} is not a multiple of the count plus a constant")
        return scale, rest

    def full_size(self, size: Size) -> Size:
        """The most that a size can be, which is the stand-in's."""
        scale, rest = self._parts(size)
        if scale == 0 and self.involves(rest):
            raise Decline(f"the size {size} is not a multiple of the count plus a constant")
        if not (self.op.at_most(0, scale) or self.op.at_most(scale, 0)):
            raise Decline(f"the size {size} may grow or shrink with the count")
        return self.op.maximum(scale, 0) * self.capacity + rest

    def full_shape(self, value: Value) -> list[Size]:
        return [self.full_size(size) for size in value.shape]

    def real_size(self, size: Size) -> Value:
        scale, rest = self._parts(size)
        return self.op.size(size) if scale == 0 else self.op.Add(self.op.Mul(self.real_count, scale), rest)

    def rebuild(self, node: Node) -> list[Value]:
        if node not in self._rebuilt:
            if node.domain or node.op not in self.handlers or node.body is not self.op.body:
                raise Decline(f"{node.op} cannot work on padded rows")
            built = self.handlers[node.op](node, self)
            self._rebuilt[node] = [built] if isinstance(built, Value) else list(built)
            for old, new in zip(node.outputs, self._rebuilt[node], strict=True):
                self._require_shape(node, old, new)
        return self._rebuilt[node]

    def _require_shape(self, node: Node, old: Value, new: Value) -> None:
        """Where the analysis has lost track of the count, padding would pass for real rows."""
        starts_a_count = node.op in ("NonZero", "NonMaxSuppression", "Slice") and not self.is_padded(old)
        if old.name and not starts_a_count and not self.op.same_shape(self.full_shape(old), new.shape):
            raise Decline(f"the size after {node.op} cannot be told from the count")

    def padded(self, value: Value) -> Value:
        """The stand-in of a tensor that has the count in its shape. Any other is its own."""
        if self.is_padded(value) and value not in self.stand_ins:
            if value.producer is None:
                raise Decline("the size is that of an input")
            self.stand_ins[value] = self.rebuild(value.producer)[value.producer.outputs.index(value)]
        return self.stand_ins.get(value, value)

    def is_real(self, value: Value, axis: int) -> Value:
        """A mask of the real entries along an axis, shaped to broadcast against the stand-in."""
        op, length = self.op, self.full_size(value.shape[axis])
        mask = op.Less(positions(op, length), self.real_size(value.shape[axis]))
        return op.reshape(mask, [length, *[1] * (value.rank - axis - 1)])

    def filled(
        self, value: Value, fill: Any, axes: Iterable[int] | None = None, stand_in: Value | None = None
    ) -> Value:
        """The stand-in with its padding set to a value, along all padded axes or those among `axes`."""
        result = stand_in or self.padded(value)
        for axis in self.axes(value):
            if axes is None or axis in axes:
                real = self.is_real(value, axis)
                result = self.op.And(real, result) if fill is False else self.op.Where(real, result, fill)
        return result

    def fitted(self, value: Value, shape: Sequence[Size]) -> Value:
        """A tensor that must have `shape` when the graph runs, though the analysis cannot tell, padded to match."""
        result = self.padded(value)
        for axis, (own, size) in enumerate(zip(value.shape, shape, strict=True)):
            if own != size and (self.involves(size) or self.involves(own)):
                result = self.resized(result, axis, self.full_size(size))
        return result

    def resized(self, x: Value, axis: int, length: Size, fill: Any = 0) -> Value:
        """Cut or extended at the end of an axis."""
        if not self.op.at_most(length, x.shape[axis]):
            x = extended(self.op, x, axis, length, fill)
        return self.op.slice(x, axis, 0, length)
