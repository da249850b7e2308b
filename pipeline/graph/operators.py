"""Kinds of ONNX operator, by what they do to the values that they read."""

from __future__ import annotations


def operator_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


LAYERS = operator_names("Conv ConvTranspose MatMul Gemm")
"""Those that have int8 and fp8 kernels, and whose weights make up the share."""
RECURRENT = operator_names("LSTM GRU RNN")
HEAVY = LAYERS | RECURRENT | operator_names("Einsum DeformConv Attention")
"""Those that make low precision worth having."""
NORMS = operator_names(
    "LayerNormalization InstanceNormalization GroupNormalization RMSNormalization BatchNormalization"
)
RESHAPES = operator_names("Identity Reshape Flatten Squeeze Unsqueeze Transpose")
MOVES = RESHAPES | operator_names(
    "Expand Tile Slice Split Concat Gather GatherElements GatherND Pad Trilu Where DepthToSpace SpaceToDepth Compress"
)
"""Those that copy values and compute none."""
EXACT = MOVES | operator_names("Relu Abs Neg Max Min Clip MaxPool GlobalMaxPool ReduceMax ReduceMin TopK Sign")
"""Those whose every result is already a number of the input's type."""
SUMS = operator_names(
    "ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp CumSum "
    "LpNormalization MeanVarianceNormalization"
)
COMPARISONS = operator_names("Greater GreaterOrEqual Less LessOrEqual Equal")
SELECTIONS = operator_names("TopK NonZero NonMaxSuppression Unique Compress")
READERS = operator_names("Shape Size")
"""Those that never look at a value."""
QUANTIZERS = operator_names("QuantizeLinear DequantizeLinear")
