"""Takes an output apart into the pieces that a final Concat joined, through any reshapes and transposes after it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..config.profile import Profile, TensorSpec
from ..errors import SourceLine
from ..graph.arrays import Array
from ..graph.files import Document
from ..graph.ir import Node, Value
from ..graph.operators import QUANTIZERS, RESHAPES
from ..graph.passes import copy_document
from ..graph.shapes import declare_inputs, refresh
from ..graph.walking import all_tensors, before

_KEEP_VALUES = RESHAPES | QUANTIZERS | {"Cast", "Clip"}
_MOST_PIECES = 32
"""A longer Concat joins steps of one kind, as an unrolled loop does."""
_MOST_CHANNELS = 2048

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Piece:
    """A tensor whose values are part of an output. An output with no Concat is its own only piece."""

    path: tuple[int, ...] = ()
    """Its place in each Concat, from the last one back, counted from 1."""
    span: range | None = field(default=None, compare=False)
    """Its place on the axis of its own Concat, where that is fixed."""
    where: SourceLine | None = field(default=None, compare=False)
    channel_axes: tuple[int, ...] = ()
    """Those along which the scale of its values could differ. They count from the end."""
    probabilities: bool = False
    class_axis: int | None = None
    """Where probabilities stand side by side with something else, as a detector's class scores do."""
    whole_numbers: bool = False


class Splitter:
    def __init__(self, document: Document) -> None:
        self._document = copy_document(document)
        names = (info.name for info in document.header.graph.output)
        self._outputs = dict(zip(names, self._document.graph.outputs, strict=True))
        self._shapes: dict[tuple[tuple[int, ...], ...], Shapes] = {}

    def split(
        self, output: str, feed: Mapping[str, Array], got: Array, want: Array
    ) -> Iterator[tuple[Piece, Array, Array]]:
        """Each piece in its own shape. It stays joined to its neighbours where their sizes depend on the data."""

        def undo(value: Value, piece: Piece, sides: list[Array]) -> Iterator[tuple[Piece, Array, Array]]:
            node = value.made_by(*_KEEP_VALUES)
            if piece.class_axis is not None:
                yield piece, sides[0], sides[1]
            elif node and node.op == "Transpose":
                order = np.argsort(node.attrs.get("perm", range(sides[0].ndim)[::-1]))
                yield from undo(node.inputs[0], piece, [side.transpose(order) for side in sides])
            elif node and node.op not in RESHAPES:
                yield from undo(node.inputs[0], piece, sides)
            elif node and (shape := self._shape(node.inputs[0], feed)) and math.prod(shape) == sides[0].size:
                yield from undo(node.inputs[0], piece, [side.reshape(shape) for side in sides])
            elif (node := value.made_by("Concat")) and (ends := self._ends(node, feed, sides[0].shape)):
                parts = zip(*(np.split(side, ends[:-1], node.attrs["axis"]) for side in sides), strict=True)
                for index, part in enumerate(parts):
                    yield from undo(node.inputs[index], _inner(piece, node, index), list(part))
            elif sides[0].size:
                yield _described(piece, value, sides[0].ndim), sides[0], sides[1]

        return undo(self._outputs[output], Piece(), [got, want])

    def _ends(self, concat: Node, feed: Mapping[str, Array], joined: tuple[int, ...]) -> list[int]:
        if len(concat.inputs) > _MOST_PIECES:
            return []
        axis, sizes = concat.attrs["axis"], _fixed_sizes(concat)
        if sizes is None:
            sizes = [shape[axis] for value in concat.inputs if (shape := self._shape(value, feed))]
        known = len(sizes) == len(concat.inputs) and sum(sizes) == joined[axis]
        return np.cumsum(sizes).tolist() if known else []

    def _shape(self, value: Value, feed: Mapping[str, Array]) -> tuple[int, ...] | None:
        if (shape := _fixed_shape(value)) is not None:
            return shape
        key = tuple(array.shape for array in feed.values())
        if key not in self._shapes:
            self._shapes[key] = _shapes_at(self._document, feed)
        return self._shapes[key].get(value.name)


def _fixed_shape(value: Value) -> tuple[int, ...] | None:
    sizes = tuple(size for size in value.facts.shape or () if isinstance(size, int))
    return sizes if sizes == value.facts.shape else None


def _fixed_sizes(concat: Node) -> list[int] | None:
    """Of its inputs, along its axis."""
    sizes = [value.shape[concat.attrs["axis"]] if value.facts.shape else None for value in concat.inputs]
    fixed = [size for size in sizes if isinstance(size, int)]
    return fixed if len(fixed) == len(sizes) else None


def _shapes_at(document: Document, feed: Mapping[str, Array]) -> Shapes:
    """A file does not say how the sizes inside follow those of the inputs, so they are worked out for these."""
    graph = copy_document(document).graph
    declare_inputs(graph, Profile(tuple(TensorSpec(name, array.shape) for name, array in feed.items())))
    for node in graph.walk():
        node.mark_stale()
    for node in graph.nodes:
        refresh(node)
    return {value.name: shape for value in all_tensors(graph) if (shape := _fixed_shape(value)) is not None}


def _is_probabilities(value: Value) -> bool:
    return before(value, _KEEP_VALUES | {"Slice", "Split"}).made_by("Sigmoid", "Softmax") is not None


def _inner(outer: Piece, concat: Node, index: int) -> Piece:
    sizes, value = _fixed_sizes(concat), concat.inputs[index]
    span = None if sizes is None else range(sum(sizes[:index]), sum(sizes[: index + 1]))
    piece = Piece((*outer.path, index + 1), span, concat.source)
    if span and len(span) > 1 and _is_probabilities(value) and not all(map(_is_probabilities, concat.inputs)):
        return replace(piece, probabilities=True, class_axis=concat.attrs["axis"])
    return piece


def _described(piece: Piece, value: Value, rank: int) -> Piece:
    if _is_probabilities(value):
        return replace(piece, probabilities=True)
    if value.facts.dtype is not None and value.dtype.kind in "iub":
        return replace(piece, whole_numbers=True)
    sizes = value.facts.shape or ()
    axes = dict.fromkeys((min(1 - rank, -1), -1)) if rank and len(sizes) == rank else {}
    narrow = (axis for axis in axes if isinstance(size := sizes[axis], int) and 1 < size <= _MOST_CHANNELS)
    return replace(piece, channel_axes=tuple(narrow))
