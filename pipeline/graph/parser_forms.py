"""The operators that TensorRT computes in several steps, each of which rounds in a 16-bit engine.

ONNX Runtime computes each of them in one step, and hides what overflows or underflows in between. Where the releases
differ, this is the form of classic TensorRT, which is the weaker.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from .builder import Builder
from .floats import FP16, FP32
from .ir import DType, Node, Value


def rounded(op: Builder, half: DType, value: Value) -> Value:
    return op.cast(op.cast(value, half), FP32)


@dataclass(frozen=True)
class Steps:
    """Builds operators in fp32, and rounds each result to the 16-bit type."""

    op: Builder
    half: DType

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        def step(*inputs: Any, **attributes: Any) -> Value:
            return rounded(self.op, self.half, self.op.call(operator, *inputs, **attributes))

        return step


def sum_can_overflow(softmax: Node, half: DType) -> bool:
    """A Softmax adds in fp32, but divides by the sum in 16 bits. No term is above 1."""
    shape = softmax.inputs[0].facts.shape
    length = shape[softmax.attrs.get("axis", -1)] if shape else None
    return half == FP16 and isinstance(length, int) and length > float(np.finfo(FP16).max)


def _softmax(node: Node, op: Steps) -> Value:
    x, axes = node.inputs[0], [node.attrs.get("axis", -1)]
    terms = op.Exp(op.Sub(x, op.ReduceMax(x, axes)))
    return op.Div(terms, op.ReduceSum(terms, axes))


def _sum(node: Node, op: Steps, terms: Value) -> Value:
    return op.ReduceSum(terms, node.input(1), **node.attrs)


def _squares(node: Node, op: Steps) -> Value:
    return op.Mul(node.inputs[0], node.inputs[0])


def _lp_normalization(node: Node, op: Steps) -> Value:
    x, axes = node.inputs[0], [node.attrs.get("axis", -1)]
    if node.attrs.get("p", 2) == 1:
        norm = op.ReduceSum(op.Abs(x), axes)
    else:
        norm = op.Sqrt(op.ReduceSum(_squares(node, op), axes))
    return op.Div(x, op.Where(op.op.Equal(norm, 0.0), 1.0, norm))


def _mean(node: Node, op: Steps) -> Value:
    """The parser writes the factor as a float, and the engine reads its first 16 bits."""
    factor = np.array([1 / len(node.inputs)], FP32).view(op.half)[0]
    return op.Mul(reduce(op.Add, node.inputs), np.float32(factor))


def _batch_normalization(node: Node, op: Steps) -> Value:
    """The statistics are folded into one factor and one term, which then cancel."""
    x, scale, bias, mean, variance = node.inputs
    exact, others = op.op, list(range(1, x.rank - 1))
    factor = op.Div(scale, exact.Sqrt(op.Add(variance, node.attrs.get("epsilon", 1e-5))))
    term = op.Sub(bias, op.Mul(mean, factor))
    if others:
        factor, term = exact.Unsqueeze(factor, others), exact.Unsqueeze(term, others)
    return op.Add(exact.Mul(x, factor), term)


_FORMS: dict[str, Callable[[Node, Steps], Value]] = {
    "Softmax": _softmax,
    "LogSoftmax": lambda node, op: op.Log(_softmax(node, op)),
    "ReduceSumSquare": lambda node, op: _sum(node, op, _squares(node, op)),
    "ReduceL2": lambda node, op: op.Sqrt(_sum(node, op, _squares(node, op))),
    "ReduceLogSum": lambda node, op: op.Log(_sum(node, op, node.inputs[0])),
    "ReduceLogSumExp": lambda node, op: op.Log(_sum(node, op, op.Exp(node.inputs[0]))),
    "LpNormalization": _lp_normalization,
    "BatchNormalization": _batch_normalization,
    "Sum": lambda node, op: reduce(op.Add, node.inputs[1:], op.Identity(node.inputs[0])),
    "Mean": _mean,
    "HardSwish": lambda node, op: op.Mul(node.inputs[0], op.HardSigmoid(node.inputs[0], alpha=1 / 6, beta=0.5)),
    "Mish": lambda node, op: op.Mul(node.inputs[0], op.Tanh(op.Softplus(node.inputs[0]))),
}


def spelled_out(node: Node, op: Builder, half: DType) -> Value | None:
    """The node's result in TensorRT's steps, from its widened inputs. None where one rounding is as good."""
    if node.domain or node.op not in _FORMS or len(node.outputs) > 1 or node.inputs[0].facts.shape is None:
        return None
    if node.op == "Softmax" and not sum_can_overflow(node, half):
        return None
    return _FORMS[node.op](node, Steps(op, half))
