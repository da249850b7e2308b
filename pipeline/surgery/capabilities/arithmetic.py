"""Operators that the parser spells out naively, or whose defaults it has wrong."""

from __future__ import annotations

from ...graph.ir import Node
from ...graph.shapes.layout import reduced_axes
from .limit import EVERY, Limit

SELU_DEFAULTS = {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}


def has_crossed_bounds(node: Node) -> bool:
    low, high = node.input(1), node.input(2)
    return bool(low and high and low.const is not None and high.const is not None and low.array > high.array)


def _is_training(node: Node) -> bool:
    return (mode := node.input(2)) is not None and mode.ints != (0,)


LIMITS = (
    Limit("LogSoftmax", EVERY, "computes {op} as Log(Softmax), which is -inf wherever the Softmax underflows"),
    # Classic TensorRT drops the axes. TensorRT-RTX subtracts the maximum only from 1.7.
    Limit("ReduceLogSumExp", EVERY, "may reduce every axis in {op}, and overflows above 88"),
    Limit(
        "ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum",
        EVERY,
        "returns the input of a {op} over no axes",
        lambda n: n.attrs.get("noop_with_empty_axes") and not reduced_axes(n),
    ),
    Limit("Clip", EVERY, "lets the lower bound of {op} win where the bounds cross", has_crossed_bounds),
    Limit("Trilu", EVERY, "takes the lower triangle for the default of {op}", lambda n: "upper" not in n.attrs),
    Limit("Selu", EVERY, "has the constants of {op} to five digits", lambda n: SELU_DEFAULTS.keys() - n.attrs.keys()),
    Limit("BatchNormalization", EVERY, "has no {op} in training mode", lambda n: n.attrs.get("training_mode")),
    Limit("Dropout", EVERY, "has no {op} in training mode", _is_training),
)
