"""Which operators TensorRT has at all, and which of them the table speaks for."""

from __future__ import annotations

from ...errors import Diagnostic
from ...graph.ir import Body, Node
from ...graph.operators import operator_names
from .limit import EVERY, OLDEST, RTX, Limit

IN_10_3 = operator_names("""
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast CastLike Ceil Celu
    Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DeformConv DepthToSpace DequantizeLinear
    Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm
    GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid
    HardSwish Hardmax Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less
    LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool Mean MeanVarianceNormalization Min Mish
    Mod Mul Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow QuantizeLinear RNN RandomNormal RandomNormalLike
    RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign Round Scan
    Scatter ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign
    SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample
    Where Xor
""")
"""All that the parser of TensorRT 10.3 imports. Each importer was read, there and in 10.10."""
_ADDED_LATER = operator_names(
    "BlackmanWindow HammingWindow HannWindow STFT RMSNormalization RotaryEmbedding Swish TensorScatter"
)
"""These reach only TensorRT-RTX. The layers that its parser makes of each were inspected."""
READ = IN_10_3 | _ADDED_LATER
_ABSENT = """
    AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Compress
    ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear ImageDecoder MatMulInteger MaxRoiPool MaxUnpool
    MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement QLinearConv
    QLinearMatMul RegexFullMatch SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit TfIdfVectorizer Unique
"""


def _unread_nodes(graph: Body) -> list[Node]:
    return [node for node in graph.walk() if node.full_name not in READ]


def unread_operators(graph: Body) -> set[str]:
    """Those of the graph of which nobody has checked that TensorRT computes what ONNX says."""
    return {node.full_name for node in _unread_nodes(graph)}


def unread_warnings(graph: Body) -> tuple[Diagnostic, ...]:
    """One for each such operator, at the first line of the model that makes it."""
    first = {node.full_name: node for node in reversed(_unread_nodes(graph))}
    advice = "run `pth2trt verify` on a GPU before you rely on the engine, or write this line with other operators"
    return tuple(
        Diagnostic(f"it is not known whether TensorRT computes {name} as ONNX does", node.source, help=advice)
        for name, node in sorted(first.items())
    )


LIMITS = (
    Limit(_ABSENT, EVERY, "has no {op} operator"),
    Limit("NonZero NonMaxSuppression DeformConv", RTX, "has no {op} operator"),
    Limit("RoiAlign", RTX, "needs a GPU driver to build {op}"),
    Limit("Attention", RTX, "does not build {op} in fp32, and crashes when its inputs are one tensor"),
    Limit("GroupNormalization", OLDEST, "reads the scale of {op} by group, not by channel"),
    Limit("*", OLDEST, "has no {op} operator", lambda n: n.op not in IN_10_3),
)
