"""Operators that have no sound form in 16 bits. The precision passes leave these in fp32."""

from __future__ import annotations

from collections.abc import Callable

from ...graph.arrays import BF16
from ...graph.floats import is_half
from ...graph.ir import DType, Node
from ...graph.operators import operator_names
from .limit import CLASSIC, EVERY, Limit, tensors_of

_FP32_CONSTANTS = operator_names("Celu GRU IsInf LpPool Mean MeanVarianceNormalization RNN Range Shrink")
"""The parser builds these around fp32 constants, which a strongly typed network does not convert.

Mean parses: its factor is written as a float into a buffer of 16 bits, and is 0 for two inputs.
"""
_NO_BF16 = operator_names(
    "ConvTranspose GlobalLpPool GridSample HardSwish InstanceNormalization LSTM LpNormalization Mish NonZero "
    "NonMaxSuppression RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
)
"""TensorRT-RTX 1.7 fails on these in bf16, or the parser of TensorRT 10 refuses them."""
_PIXEL_PLUGINS = operator_names("DeformConv RoiAlign")
"""These hold coordinates in the type of the image."""
_SUMS = "CumSum GlobalLpPool LpNormalization ReduceL2 ReduceLogSum ReduceSumSquare"


def is_scaled_gemm(node: Node) -> bool:
    return node.op == "Gemm" and any(node.attrs.get(name, 1.0) != 1 for name in ("alpha", "beta"))


def lacks_half_form(node: Node, half: DType) -> bool:
    """Whether some TensorRT would reject or miscompute the node, if it were in this type."""
    if node.op == "LSTM" and (node.input(4) or not node.input(5) or not node.input(6)):
        return True  # The parser masks by the lengths, and starts the states, with fp32 zeros.
    if is_scaled_gemm(node):
        return True
    if node.op == "ScatterElements":
        return node.attrs.get("reduction") in ("add", "mul")  # The plugin rounds after each update.
    return node.op in _FP32_CONSTANTS or node.op in _PIXEL_PLUGINS or (half == BF16 and node.op in _NO_BF16)


def _in_half(test: Callable[[Node, DType], bool]) -> Callable[[Node], bool]:
    return lambda node: any(is_half(value) and test(node, value.dtype) for value in tensors_of(node))


LIMITS = (
    Limit(
        " ".join(sorted({*_FP32_CONSTANTS, *_NO_BF16, *_PIXEL_PLUGINS, "Gemm", "ScatterElements"})),
        EVERY,
        "rejects or miscomputes this {op} in 16 bits, in some releases",
        _in_half(lacks_half_form),
    ),
    Limit(_SUMS, CLASSIC, "holds the squares or the sums of {op} in 16 bits", _in_half(lambda node, half: True)),
)
