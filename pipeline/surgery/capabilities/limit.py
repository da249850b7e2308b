"""What a row of the table is, and the tests that rows share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Flag, auto

from ...graph.ir import Node, Value


class BackendSet(Flag):
    CLASSIC_10_3 = auto()
    """JetPack 6's TensorRT, the oldest that is supported."""
    CLASSIC_LATER = auto()
    RTX = auto()


OLDEST = BackendSet.CLASSIC_10_3
CLASSIC = BackendSet.CLASSIC_10_3 | BackendSet.CLASSIC_LATER
RTX = BackendSet.RTX
EVERY = CLASSIC | RTX
TARGETS = {"portable": EVERY, "tensorrt": CLASSIC, "tensorrt-rtx": RTX}

MAX_RANK = 8
REDUCTIONS = (
    "ReduceMax ReduceMin ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp"
)


@dataclass(frozen=True)
class Limit:
    operators: str
    """Names with spaces between them, or `*` for every operator."""
    backends: BackendSet
    reason: str
    """Follows the backend's name; `{op}` is the operator."""
    applies: Callable[[Node], object] = lambda node: True


def tensors_of(node: Node) -> list[Value]:
    return [value for value in (*node.inputs, *node.outputs) if value.name]


def of_kind(kinds: str, index: int = 0) -> Callable[[Node], bool]:
    return lambda node: node.inputs[index].dtype.kind in kinds


def is_computed(index: int) -> Callable[[Node], bool]:
    return lambda node: (value := node.input(index)) is not None and value.const is None


def is_static(sizes: Iterable[object]) -> bool:
    return all(isinstance(size, int) for size in sizes)
