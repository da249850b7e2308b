"""What each TensorRT rejects, or accepts and computes differently from ONNX.

The TensorRT-RTX rows were observed on 1.7. The classic rows come from the ONNX parser's source (10.1) and its change
log (to 10.15). A row needs evidence of that kind, since a node that no rule mends stops the conversion.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Flag, auto

import onnx.defs

from ..graph.ir import Decline, Node, Value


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
MAX_TOP_K = 3840
MAX_NMS_BOXES = 5000
"""INMSLayer's documented limit. It drops the other boxes without a message."""
MAX_POOL_WINDOW = {1: 99_999, 2: 99_999, 3: 99_999_999}
"""Elements, by the number of pooled axes."""
NARROW_TYPES = frozenset({"uint8", "int8", "int16", "uint16", "uint32", "uint64"})
"""The integer types that TensorRT does not compute in."""
RESIZE_AXES = {"nearest": MAX_RANK, "linear": 3, "cubic": 2}
"""How many of the last axes a Resize may change."""
_RESIZE_MAPPINGS = ("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners")


@dataclass(frozen=True)
class Limit:
    operators: str
    """Names with spaces between them, or `*` for every operator."""
    backends: BackendSet
    reason: str
    """Follows the backend's name; `{op}` is the operator."""
    applies: Callable[[Node], object] = lambda node: True


def rejection(node: Node, target: str) -> str | None:
    """Why some backend of `fix.target` cannot take this node, or None."""
    if node.domain not in ("", "ai.onnx"):
        return f"TensorRT has no operator {node.domain}::{node.op}"
    if not onnx.defs.has(node.op):
        return f"TensorRT has no operator {node.op}"
    for limit in (*_BY_OPERATOR.get(node.op, ()), *_BY_OPERATOR["*"]):
        with suppress(Decline):
            if limit.backends & TARGETS[target] and limit.applies(node):
                return f"{_NAMES[limit.backends]} {limit.reason.format(op=node.op)}"
    return None


def is_narrow(value: Value) -> bool:
    """Whether this is an integer tensor of a type that TensorRT does not compute in, and not a quantised one."""
    return value.dtype.name in NARROW_TYPES and not _is_quantized(value)


def _is_quantized(value: Value) -> bool:
    if value.dtype.name != "int8":
        return False
    if any(user.op in ("QuantizeLinear", "DequantizeLinear") for user in value.users):
        return True
    while move := value.made_by("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "MaxPool", "Concat"):
        value = move.inputs[0]
    return value.made_by("QuantizeLinear") is not None


def _tensors(node: Node) -> list[Value]:
    return [value for value in (*node.inputs, *node.outputs) if value.name]


def _computes_in_narrow_type(node: Node) -> bool:
    if node.op in ("QuantizeLinear", "DequantizeLinear", "Shape", "Size"):
        return False
    if node.op not in ("Cast", "Identity"):
        return any(is_narrow(value) for value in _tensors(node))
    # The graph's own inputs and outputs may be 8 bits wide; a made value may not be read as such.
    source = node.inputs[0]
    too_wide = any(is_narrow(value) and value.dtype.itemsize > 1 for value in _tensors(node))
    return too_wide or (is_narrow(source) and source.made_by("Cast") is not None)


def _casts_uint8_with_other_than_float(node: Node) -> bool:
    types = {node.inputs[0].dtype.name, node.outputs[0].dtype.name}
    return "uint8" in types and not types <= {"uint8", "float32", "float16"} and node.inputs[0].const is None


def _of_kind(kinds: str, index: int = 0) -> Callable[[Node], bool]:
    return lambda node: node.inputs[index].dtype.kind in kinds


def _computed(index: int) -> Callable[[Node], bool]:
    return lambda node: (value := node.input(index)) is not None and value.const is None


def _static(sizes: Iterable[object]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _above_one(node: Node, attribute: str) -> bool:
    return any(step > 1 for step in node.attrs.get(attribute, ()))


def _reduces(node: Node) -> bool:
    return bool(node.attrs.get("reduction", "none") != "none")


def _window_too_large(node: Node) -> bool:
    kernel = node.attrs["kernel_shape"]
    return math.prod(kernel) > MAX_POOL_WINDOW.get(len(kernel), 0)


def _rounds_up_differently(node: Node) -> bool:
    """ONNX and PyTorch drop a last window that starts in the padding. TensorRT keeps it, or refuses the pool."""
    if not node.attrs.get("ceil_mode"):
        return False
    kernel = node.attrs["kernel_shape"]
    after = node.attrs.get("pads", [0] * 2 * len(kernel))[len(kernel) :]
    strides = node.attrs.get("strides", [1] * len(kernel))
    return any(pad + stride > size for pad, stride, size in zip(after, strides, kernel, strict=True))


def _scales_differ_from_sizes(node: Node) -> bool:
    scales = node.input(2)
    if scales is None or scales.shape == (0,):
        return False
    if scales.const is None:
        return True
    axes = node.attrs.get("axes", range(node.inputs[0].rank))
    lengths = [node.inputs[0].shape[axis] for axis in axes]
    return not all(_scales_evenly(n, float(scale)) for n, scale in zip(lengths, scales.const, strict=True))


def _scales_evenly(length: object, scale: float) -> bool:
    if scale.is_integer() or isinstance(length, int):
        return (scale * (length if isinstance(length, int) else 1)).is_integer()
    return (1 / scale).is_integer() and length % int(1 / scale) == 0  # type: ignore[operator]


def _resizes_outer_axes(node: Node) -> bool:
    outer = slice(0, -RESIZE_AXES[node.attrs.get("mode", "nearest")])
    pairs = zip(node.inputs[0].shape[outer], node.outputs[0].shape[outer], strict=True)
    return any(_static(pair) and pair[0] != pair[1] for pair in pairs)


def _has_zero_point(node: Node) -> bool:
    zero = node.input(2)
    return zero is not None and (zero.const is None or bool(zero.const.astype("float32").any()))


def _quantizes_unsigned(node: Node) -> bool:
    quantized = node.outputs[0] if node.op == "QuantizeLinear" else node.inputs[0]
    return quantized.dtype.name in NARROW_TYPES - {"int8"} | {"int32"}


def _einsum_terms(node: Node) -> list[str]:
    return str(node.attrs["equation"]).replace(" ", "").split("->")[0].split(",")


def _einsum_is_not_plain(node: Node) -> bool:
    terms = _einsum_terms(node)
    if any("." in term or len(set(term)) < len(term) for term in terms):
        return True
    lengths = [pair for term, x in zip(terms, node.inputs, strict=True) for pair in zip(term, x.shape, strict=True)]
    ones = {letter for letter, length in lengths if length == 1}
    return any(letter in ones and length != 1 for letter, length in lengths)


def _einsum_ellipses_differ(node: Node) -> bool:
    pairs = zip(_einsum_terms(node), node.inputs, strict=True)
    return len({x.rank - len(term) for term, x in pairs if "..." in term}) > 1


def _branch_shapes(node: Node) -> list[tuple[tuple[object, ...], tuple[object, ...]]]:
    outputs = zip(node.attrs["then_branch"].outputs, node.attrs["else_branch"].outputs, strict=True)
    return [(first.shape, second.shape) for first, second in outputs]


def _branches_differ_in_size(node: Node) -> bool:
    sizes = [pair for first, second in _branch_shapes(node) for pair in zip(first, second, strict=False)]
    return any(_static(pair) and pair[0] != pair[1] for pair in sizes)


def _lacks_axes(node: Node) -> bool:
    return node.input(3) is None and node.inputs[1].shape != (node.inputs[0].rank,)


def _outnumbers_data(node: Node) -> bool:
    places, indices = (x.shape[node.attrs.get("axis", 0)] for x in node.inputs[:2])
    return not _reduces(node) and isinstance(places, int) and isinstance(indices, int) and indices > places


def _too_many_boxes(node: Node) -> bool:
    _, classes, boxes = node.inputs[1].shape
    return node.body.region.bounds(classes * boxes)[1] > MAX_NMS_BOXES


def _top_k_too_large(node: Node) -> bool:
    k = node.inputs[1].sizes
    return k is None or node.body.region.bounds(k[0])[1] > MAX_TOP_K


_POOLS = "MaxPool AveragePool LpPool"
REDUCTIONS = (
    "ReduceMax ReduceMin ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp"
)
_ABSENT = """
    AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Compress
    ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear ImageDecoder MatMulInteger MaxRoiPool MaxUnpool
    MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement QLinearConv
    QLinearMatMul RegexFullMatch SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit TfIdfVectorizer Unique
"""
_SINCE_10_3 = "STFT BlackmanWindow HammingWindow HannWindow RMSNormalization RotaryEmbedding Swish TensorScatter"

LIMITS = (
    Limit(_ABSENT, EVERY, "has no {op} operator"),
    Limit(_SINCE_10_3, OLDEST, "has no {op} operator"),
    Limit("NonZero NonMaxSuppression DeformConv", RTX, "has no {op} operator"),
    Limit("RoiAlign", RTX, "needs a GPU driver to build {op}"),
    Limit("Attention", OLDEST, "has no {op} operator"),
    Limit("Attention", RTX, "does not build {op} in fp32, and crashes when its inputs are one tensor"),
    Limit("GroupNormalization", OLDEST, "reads the scale of {op} by group, not by channel"),
    # Selection
    Limit("ScatterElements", EVERY, "takes no more indices in {op} than the data has places", _outnumbers_data),
    Limit("NonMaxSuppression", CLASSIC, f"may look at only the best {MAX_NMS_BOXES} boxes in {{op}}", _too_many_boxes),
    Limit("ScatterElements", RTX, "has no {op} with a reduction", _reduces),
    Limit("ScatterND", EVERY, "has no {op} with a reduction", _reduces),
    Limit("ScatterND", OLDEST, "rejects the reduction attribute of {op}", lambda n: "reduction" in n.attrs),
    Limit("TopK", EVERY, f"takes at most {MAX_TOP_K} elements in {{op}}", _top_k_too_large),
    # Pooling
    Limit("MaxPool", EVERY, "does not return the indices of {op}", lambda n: len(n.outputs) > 1),
    Limit(_POOLS, EVERY, "has no dilated {op}", lambda n: _above_one(n, "dilations")),
    Limit(_POOLS, EVERY, "has no {op} with so large a window", _window_too_large),
    Limit(_POOLS, EVERY, "rounds the output size of {op} up differently", _rounds_up_differently),
    Limit("LpPool", EVERY, "has {op} only for p = 1 and 2", lambda n: n.attrs.get("p", 2) > 2),
    # Convolution
    Limit("Conv ConvTranspose", EVERY, "needs a kernel of fixed shape", lambda n: not _static(n.inputs[1].shape)),
    Limit(
        "ConvTranspose",
        RTX,
        "has no {op} that is both strided and dilated",
        lambda n: _above_one(n, "strides") and _above_one(n, "dilations"),
    ),
    # Sampling
    Limit("Resize", EVERY, "has no antialiased {op}", lambda n: n.attrs.get("antialias")),
    Limit("Resize", EVERY, "has no {op} of integers", _of_kind("biu")),
    Limit("Resize", EVERY, "maps coordinates by the ratio of sizes, not by the scales", _scales_differ_from_sizes),
    Limit("Resize", EVERY, "interpolates only along the last axes", _resizes_outer_axes),
    Limit(
        "Resize",
        EVERY,
        "does not have this coordinate mode or aspect ratio policy of {op}",
        lambda n: (
            n.attrs.get("coordinate_transformation_mode", "half_pixel") not in _RESIZE_MAPPINGS
            or n.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch"
        ),
    ),
    Limit("GridSample", CLASSIC, "has {op} only for images", lambda n: n.inputs[0].rank != 4),
    Limit("GridSample", RTX, "has {op} only for images and volumes", lambda n: n.inputs[0].rank not in (4, 5)),
    # Opset 20 renamed the modes, and the parser takes a name that it does not know for "nearest".
    Limit(
        "GridSample",
        CLASSIC,
        "silently samples the nearest pixel in this mode of {op}",
        lambda n: n.attrs.get("mode") in ("linear", "cubic"),
    ),
    # Types
    Limit("MatMul Gemm Einsum PRelu", EVERY, "has no {op} of integers", _of_kind("iu")),
    Limit("ReduceMax ReduceMin", EVERY, "has no {op} of booleans", _of_kind("b")),
    Limit("Relu", OLDEST, "has no {op} of int32", lambda n: n.inputs[0].dtype.name == "int32"),
    Limit("Pow", OLDEST, "has no {op} of integers", lambda n: any(x.dtype.kind in "iu" for x in n.inputs)),
    Limit("Cast", OLDEST, "converts uint8 only to and from float", _casts_uint8_with_other_than_float),
    Limit("QuantizeLinear DequantizeLinear", EVERY, "quantises only with a zero point of 0", _has_zero_point),
    Limit("QuantizeLinear DequantizeLinear", CLASSIC, "quantises only to signed types", _quantizes_unsigned),
    Limit(
        "BatchNormalization",
        OLDEST,
        "needs all inputs of {op} in one type",
        lambda n: len({x.dtype for x in n.inputs}) > 1,
    ),
    Limit("*", EVERY, "computes only with integers of 32 and 64 bits, signed", _computes_in_narrow_type),
    # Ranks and axes
    Limit("*", EVERY, f"has at most {MAX_RANK} axes", lambda n: any(x.rank > MAX_RANK for x in _tensors(n))),
    Limit("Softmax LogSoftmax Hardmax ArgMax ArgMin", EVERY, "has no 1-D {op}", lambda n: n.inputs[0].rank == 1),
    Limit(REDUCTIONS, EVERY, "has no {op} of a scalar", lambda n: n.inputs[0].rank == 0),
    Limit(REDUCTIONS, EVERY, "needs constant axes for {op}", _computed(1)),
    Limit("Squeeze Unsqueeze CumSum", OLDEST, "needs constant axes for {op}", _computed(1)),
    Limit("Pad", OLDEST, "needs constant axes for {op}", _computed(3)),
    Limit("Slice", EVERY, "needs the axes of a {op} that does not cover them all", _lacks_axes),
    Limit("EyeLike", EVERY, "has no {op} of a dynamic shape", lambda n: not _static(n.inputs[0].shape)),
    Limit("LayerNormalization", EVERY, "does not return the statistics", lambda n: len(n.outputs) > 1),
    Limit("Einsum", EVERY, "takes only lower-case subscripts", lambda n: any(map(str.isupper, n.attrs["equation"]))),
    Limit("Einsum", EVERY, "needs every ellipsis to stand for as many axes", _einsum_ellipses_differ),
    Limit("Einsum", OLDEST, "has no ellipsis, diagonal or broadcasting in {op}", _einsum_is_not_plain),
    # Control flow
    Limit(
        "If",
        EVERY,
        "needs both branches to give tensors of one rank",
        lambda n: any(len(first) != len(second) for first, second in _branch_shapes(n)),
    ),
    Limit("If", OLDEST, "needs both branches to give tensors of one shape", _branches_differ_in_size),
)

_NAMES = {EVERY: "TensorRT", CLASSIC: "classic TensorRT", OLDEST: "TensorRT 10.3", RTX: "TensorRT-RTX"}
_BY_OPERATOR = {
    operator: tuple(limit for limit in LIMITS if operator in limit.operators.split())
    for row in LIMITS
    for operator in row.operators.split()
}
