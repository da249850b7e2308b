"""Merges variants that run the same layers, and differ in integers and in light steps between those layers.

The variants' operators are aligned, as the lines of a diff are. An operator that several have is written once, and
each operand on which they disagree, such as a shift or a window's size, is chosen by the size. So at the sizes of any
variant, the graph computes just what that variant does. The operators that it lacks run there too, and are ignored.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph import provenance
from ...graph.operators import HEAVY, READERS
from .exprs import Exprs, OnnxExpr

Choose = Callable[[list[int], list[int], OnnxExpr, OnnxExpr], OnnxExpr]
"""From two groups of variants, and a value for each group, to the value of the group that the size belongs to."""

_SIZE_OPERANDS = {
    "Reshape": (1,),
    "Expand": (1,),
    "Tile": (1,),
    "Pad": (1,),
    "Split": (1,),
    "Slice": (1, 2),
    "Resize": (3,),
}
"""Those that TensorRT takes at run time. Weights, axes and steps must stay constants."""
_DOING_NOTHING = {"Pad": {1: 0}, "Slice": {1: 0, 2: 2**31 - 1}}
"""By operand, the sizes with which an operator gives its input back."""


@dataclass(frozen=True)
class Merged:
    outputs: list[OnnxExpr]
    idle: set[OnnxExpr]
    """The nodes that some variant lacks, which so run at sizes that they were not traced for."""
    choices: list[tuple[OnnxExpr, OnnxExpr]]


@dataclass
class _Step:
    """One operator of the merged graph."""

    key: Any
    line: str | None
    nodes: dict[int, OnnxExpr]
    """Its node in each variant that has it."""


def merge(exprs: Exprs, variants: Sequence[Sequence[OnnxExpr]], choose: Choose) -> Merged | None:
    """Each variant is given by its outputs. None unless all have the same layers, and some would be held twice."""
    orders = [list(_in_order(outputs, ())) for outputs in variants]
    steps: list[_Step] = []
    for index, order in enumerate(orders):
        steps = _aligned(steps, _steps_of(index, order))
    layers = [step.nodes for step in steps if step.key[0][1] in HEAVY]
    if any(len(nodes) < len(variants) for nodes in layers) or all(len({*nodes.values()}) == 1 for nodes in layers):
        return None
    writer = _Writer(exprs, choose, [{} for _ in variants])
    for step in steps:
        writer.write(step)
    outputs = [writer.chosen(dict(enumerate(alike))) for alike in zip(*variants, strict=True)]
    used = [{expr for expr in images.values() if expr.kind == "node"} for images in writer.images]
    return Merged(outputs, writer.rewritten | set.union(*used) - set.intersection(*used), writer.choices)


def _in_order(roots: Sequence[OnnxExpr], done: Container[OnnxExpr]) -> Iterator[OnnxExpr]:
    """Operands first, and in an order that depends on nothing but the graph's form."""
    opened: set[OnnxExpr] = set()
    waiting = [(root, False) for root in reversed(roots)]
    while waiting:
        expr, is_ready = waiting.pop()
        if is_ready:
            yield expr
        elif expr not in opened and expr not in done:
            opened.add(expr)
            waiting += [(expr, True), *((operand, False) for operand in reversed(expr.operands) if operand)]


def _steps_of(variant: int, order: Sequence[OnnxExpr]) -> list[_Step]:
    """The nodes that compute on the inputs' values. What comes of sizes and weights alone goes with its reader."""
    sources: dict[OnnxExpr, str] = {}
    ranks: dict[OnnxExpr | None, int] = {}
    for expr in order:
        operator = expr.key[1] if expr.kind == "node" else None
        read = {sources.get(x) for x in expr.operands[: 1 if operator == "CastLike" else None] if x}
        if expr.kind == "input" or ("values" in read and operator not in READERS):
            sources[expr] = "values"
        elif read - {None}:
            sources[expr] = "sizes"
        if expr.kind == "pick" and expr.original.shape is not None:
            ranks[expr.operands[0]] = len(expr.original.shape)

    def key(node: OnnxExpr) -> Any:
        sizes = _SIZE_OPERANDS.get(node.key[1], ())
        operands = ("sizes" if x and i in sizes else x and sources.get(x, x) for i, x in enumerate(node.operands))
        return node.key, tuple(operands), ranks.get(node) if sizes else None

    nodes = (expr for expr in order if expr.kind == "node" and sources.get(expr) == "values" and not _is_copy(expr))
    return [
        _Step(key(node), node.original.metadata_props.get(provenance.SOURCE_KEY), {variant: node}) for node in nodes
    ]


def _is_copy(expr: OnnxExpr) -> bool:
    """PyTorch copies a tensor or not by its strides, which differ between variants for no reason of the model's."""
    return expr.kind == "node" and expr.key[:2] == ("", "Identity")


def _can_do_nothing(node: OnnxExpr) -> bool:
    if node.key[0] or node.key[1] not in _DOING_NOTHING:
        return False
    steps = node.operands[4] if len(node.operands) > 4 else None
    return steps is None or (steps.kind == "constant" and bool((steps.original.const_value.numpy() == 1).all()))


def _aligned(known: list[_Step], new: list[_Step], by_line: bool = True) -> list[_Step]:
    """Both in their own order. Steps from one line are paired first, then those from the two sides of an `if`."""
    keys = [[(step.key, step.line if by_line else None) for step in steps] for steps in (known, new)]
    steps = []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, keys[0], keys[1], False).get_opcodes():
        ours, theirs = known[start:end], new[new_start:new_end]
        if tag == "equal":
            steps += [_Step(a.key, a.line, a.nodes | b.nodes) for a, b in zip(ours, theirs, strict=True)]
        else:
            steps += _aligned(ours, theirs, by_line=False) if by_line else [*ours, *theirs]
    return steps


@dataclass
class _Writer:
    exprs: Exprs
    choose: Choose
    images: list[dict[OnnxExpr, OnnxExpr]]
    """For each variant, what stands for each of its expressions in the merged graph."""
    choices: list[tuple[OnnxExpr, OnnxExpr]] = field(default_factory=list)
    rewritten: set[OnnxExpr] = field(default_factory=set)

    def write(self, step: _Step) -> None:
        first, operands = next(iter(step.nodes.values())), []
        for index, operand in enumerate(first.operands):
            alike = {variant: x for variant, node in step.nodes.items() if (x := node.operands[index])}
            operands.append(self.chosen(alike) if operand else None)
        written = self.exprs.make("node", first.key, operands, first.original)
        for variant, node in step.nodes.items():
            self.images[variant][node] = written

    def chosen(self, by_variant: dict[int, OnnxExpr]) -> OnnxExpr:
        groups: dict[OnnxExpr, list[int]] = {}
        for variant, expr in by_variant.items():
            groups.setdefault(self._image(variant, expr), []).append(variant)
        (result, served), *others = groups.items()
        for value, variants in others:
            result, served = self._either(variants, served, value, result), [*served, *variants]
        return result

    def _either(self, ours: list[int], theirs: list[int], then: OnnxExpr, other: OnnxExpr) -> OnnxExpr:
        either = self._only_for(ours, theirs, then, other) or self._only_for(theirs, ours, other, then)
        if either is None:
            self.choices.append((then, other))
        return either or self.choose(ours, theirs, then, other)

    def _only_for(self, ours: list[int], theirs: list[int], value: OnnxExpr, source: OnnxExpr) -> OnnxExpr | None:
        """Where the value is the source padded or cut: the same steps, with sizes that change nothing for `theirs`."""
        if value is source:
            return source
        node = value.operands[0] if value.kind == "pick" else None
        if node is None or not _can_do_nothing(node) or not node.operands[0]:
            return None
        operands = [self._only_for(ours, theirs, node.operands[0], source), *node.operands[1:]]
        if operands[0] is None:
            return None
        for index, size in _DOING_NOTHING[node.key[1]].items():
            neutral = self.exprs.constant(ir.val("size", const_value=ir.tensor(np.array(size, np.int64))))
            operands[index] = (own := operands[index]) and self.choose(ours, theirs, own, neutral)
        self.rewritten.add(made := self.exprs.make("node", node.key, operands, node.original))
        return self.exprs.make("pick", 0, [made], value.original)

    def _image(self, variant: int, root: OnnxExpr) -> OnnxExpr:
        images = self.images[variant]
        for expr in _in_order([root], images):
            source = expr.operands[0] if expr.kind == "pick" else None
            if source and _is_copy(source) and source.operands[0]:
                images[expr] = images[source.operands[0]]
            else:
                operands = [images[operand] if operand else None for operand in expr.operands]
                images[expr] = self.exprs.make(expr.kind, expr.key, operands, expr.original)
        return images[root]
