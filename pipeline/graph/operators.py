"""Kinds of ONNX operator, by what they do to the values that they read."""

from __future__ import annotations


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


LAYERS = _names("Conv ConvTranspose MatMul Gemm")
"""Those that have int8 and fp8 kernels, and whose weights make up the share."""
RECURRENT = _names("LSTM GRU RNN")
HEAVY = LAYERS | RECURRENT | _names("Einsum DeformConv Attention")
"""Those that make low precision worth having."""
NORMS = _names("LayerNormalization InstanceNormalization GroupNormalization RMSNormalization BatchNormalization")
RESHAPES = _names("Identity Reshape Flatten Squeeze Unsqueeze Transpose")
MOVES = RESHAPES | _names(
    "Expand Tile Slice Split Concat Gather GatherElements GatherND Pad Trilu Where DepthToSpace SpaceToDepth Compress"
)
"""Those that copy values and compute none."""
EXACT = MOVES | _names("Relu Abs Neg Max Min Clip MaxPool GlobalMaxPool ReduceMax ReduceMin TopK Sign")
"""Those whose every result is already a number of the input's type."""
SUMS = _names(
    "ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp CumSum "
    "LpNormalization MeanVarianceNormalization"
)
COMPARISONS = _names("Greater GreaterOrEqual Less LessOrEqual Equal")
SELECTIONS = _names("TopK NonZero NonMaxSuppression Unique Compress")
READERS = _names("Shape Size")
"""Those that never look at a value."""
QUANTIZERS = _names("QuantizeLinear DequantizeLinear")
