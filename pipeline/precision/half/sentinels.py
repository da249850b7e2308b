"""Finds attention masks that are built from huge numbers, such as `(1 - mask) * finfo.min`.

In fp32 such a number swallows the score that it is added to, so a fully masked row comes out uniform. In 16 bits the
row would be NaN, or, with the number merely clamped, follow the scores. So the mask is built in fp32, may become -inf
where it meets the scores, and is raised to the lowest finite number just before the Softmax.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, numpy_helper

from ...graph.arrays import Array
from ..network import FLOAT, Network, attribute
from ..operators import MOVES

SENTINEL_BELOW = -65504.0
_SPREADS = MOVES | {"Add", "Sub", "Mul", "Div", "Min", "Max", "Clip", "Cast", "CastLike"}


@dataclass(frozen=True)
class Masks:
    tensors: frozenset[str]
    """Those that may hold a sentinel, constants included."""
    finite: frozenset[str]
    """Those whose sentinel is finite in fp32, and so needs a floor. A true -inf means the same in any precision."""


def find_masks(network: Network) -> Masks:
    seeds = {name: value for name, value in network.constants.items() if network.types[name] == FLOAT}
    for node in network.nodes:
        if node.op_type == "ConstantOfShape" and attribute(node, "value") and network.floats(node.output):
            seeds[node.output[0]] = numpy_helper.to_array(attribute(node, "value"))
    tensors: set[str] = set()
    finite: set[str] = set()
    for name, value in seeds.items():
        if any(user.op_type in _SPREADS for user in network.consumers(name)) and _holds_sentinel(value):
            spread = _spread(network, name)
            tensors |= spread
            if np.any((value < SENTINEL_BELOW) & np.isfinite(value)):
                finite |= spread
    return Masks(frozenset(tensors), frozenset(finite))


def _holds_sentinel(value: Array) -> bool:
    return bool(value.size) and bool(value.min() < SENTINEL_BELOW)


def _spread(network: Network, seed: str) -> set[str]:
    """Where a huge constant goes, on the paths that end in a Softmax. On any other it is just a large value."""
    reached, waiting = {seed: None}, [seed]
    while waiting:
        for user in network.consumers(waiting.pop()):
            fresh = [name for name in network.floats(user.output) if name not in reached]
            if user.op_type in _SPREADS:
                reached.update(dict.fromkeys(fresh))
                waiting += fresh
    masks: set[str] = set()

    def absorbs(user: NodeProto) -> bool:
        return user.op_type == "Softmax" or (user.op_type in _SPREADS and not masks.isdisjoint(user.output))

    for name in [*(n for node in reversed(network.nodes) for n in node.output if n in reached), seed]:
        if any(map(absorbs, network.consumers(name))):
            masks.add(name)
    return masks
