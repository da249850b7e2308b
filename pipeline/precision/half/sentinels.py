"""Finds attention masks that are built from huge numbers, such as `(1 - mask) * finfo.min`.

In fp32 such a number swallows the score that it is added to, so a fully masked row comes out uniform. In 16 bits the
row would be NaN, or, with the number merely clamped, follow the scores. So the mask is built in fp32, may become -inf
where it meets the scores, and is raised to the lowest finite number just before the Softmax.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...graph.floats import in_fp32
from ...graph.ir import Body, Node, Value
from ...graph.operators import MOVES
from ...graph.walking import all_tensors

SENTINEL_BELOW = -65504.0
_SPREADS = MOVES | {"Add", "Sub", "Mul", "Div", "Min", "Max", "Clip", "Cast", "CastLike"}


@dataclass(frozen=True)
class Masks:
    tensors: frozenset[str]
    """The names of those that may hold a sentinel, constants included."""
    finite: frozenset[str]
    """Those whose sentinel is finite in fp32, and so needs a floor. A true -inf means the same in any precision."""


def find_masks(graph: Body) -> Masks:
    tensors: set[str] = set()
    finite: set[str] = set()
    for seed in in_fp32(all_tensors(graph)):
        if not any(user.op in _SPREADS for user in seed.users):
            continue
        filler = seed.made_by("ConstantOfShape")
        values = filler.attrs.get("value") if filler else seed.const
        if values is not None and values.min(initial=0) < SENTINEL_BELOW:
            spread = {value.name for value in _spread(graph, seed)}
            tensors |= spread
            if np.any((values < SENTINEL_BELOW) & np.isfinite(values)):
                finite |= spread
    return Masks(frozenset(tensors), frozenset(finite))


def _spread(graph: Body, seed: Value) -> set[Value]:
    """Where a huge constant goes, on the paths that end in a Softmax. On any other it is just a large value."""
    reached = dict.fromkeys([seed])
    for node in graph.walk():
        if node.op in _SPREADS and any(value in reached for value in node.inputs):
            reached.update(dict.fromkeys(in_fp32(node.outputs)))
    masks: set[Value] = set()

    def absorbs(user: Node) -> bool:
        return user.op == "Softmax" or (user.op in _SPREADS and not masks.isdisjoint(user.outputs))

    for value in reversed(reached):
        if any(map(absorbs, value.users)):
            masks.add(value)
    return masks
