"""Pooling, convolution and sampling."""

from __future__ import annotations

import math

from ...graph.ir import Node
from .limit import CLASSIC, EVERY, MAX_RANK, RTX, Limit, is_computed, is_static, of_kind

MAX_POOL_WINDOW = {1: 99_999, 2: 99_999, 3: 99_999_999}
"""Elements, by the number of pooled axes."""
RESIZE_AXES = {"nearest": MAX_RANK, "linear": 3, "cubic": 2}
"""How many of the last axes a Resize may change."""
_RESIZE_MAPPINGS = ("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners")
_POOLS = "MaxPool AveragePool LpPool"
MAX_CONVOLVED_AXES = 3


def _above_one(node: Node, attribute: str) -> bool:
    return any(step > 1 for step in node.attrs.get(attribute, ()))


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


def lacks_kernel_shape(node: Node) -> bool:
    return "kernel_shape" not in node.attrs and any(is_computed(index)(node) for index in (1, 2))


def implies_padding(node: Node) -> bool:
    """Beside `auto_pad` the parser ignores `output_shape` and `output_padding`. It splits padding unlike ONNX too."""
    automatic = node.attrs.get("auto_pad", "NOTSET") != "NOTSET"
    return "output_shape" in node.attrs or (automatic and any(node.attrs.get("output_padding", ())))


def pads_after_bias(node: Node) -> bool:
    """An `output_padding` beyond the `pads` is appended as zeros, and only a constant bias is added after that."""
    extras = node.attrs.get("output_padding", [])
    after = node.attrs.get("pads", [0] * 2 * len(extras))[len(extras) :]
    return is_computed(2)(node) and any(extra > pad for extra, pad in zip(extras, after, strict=False))


def lists_some_sizes(node: Node) -> bool:
    """The parser fills constant sizes up with the other axes' lengths, which it takes for constants."""
    sizes = node.input(3)
    return "axes" in node.attrs and sizes is not None and sizes.is_constant and not is_static(node.inputs[0].shape)


def _lrn_out_of_range(node: Node) -> bool:
    size, beta, bias = node.attrs["size"], node.attrs.get("beta", 0.75), node.attrs.get("bias", 1.0)
    return node.inputs[0].rank != 4 or size not in range(1, 16, 2) or beta < 0.01 or bias < 1e-5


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
    return any(is_static(pair) and pair[0] != pair[1] for pair in pairs)


LIMITS = (
    # Pooling
    Limit("MaxPool", EVERY, "does not return the indices of {op}", lambda n: len(n.outputs) > 1),
    Limit(_POOLS, EVERY, "has no dilated {op}", lambda n: _above_one(n, "dilations")),
    Limit(_POOLS, EVERY, "has no {op} with so large a window", _window_too_large),
    Limit(_POOLS, EVERY, "rounds the output size of {op} up differently", _rounds_up_differently),
    Limit("LpPool", EVERY, "has {op} only for p = 1 and 2", lambda n: n.attrs.get("p", 2) > 2),
    Limit("LpPool", EVERY, "has no 1-D {op}", lambda n: n.inputs[0].rank == 3),
    Limit(
        "LpPool",
        EVERY,
        "scales a window of {op} that hangs over as if it were whole",
        lambda n: n.attrs.get("ceil_mode"),
    ),
    Limit("GlobalLpPool", EVERY, "leaves the absolute value out of {op}", lambda n: n.attrs.get("p", 2) % 2),
    Limit("LRN", EVERY, "has {op} only for images, an odd size up to 15 and a beta from 0.01", _lrn_out_of_range),
    # Convolution
    Limit("Conv ConvTranspose", EVERY, "needs a kernel of fixed shape", lambda n: not is_static(n.inputs[1].shape)),
    Limit(
        "ConvTranspose",
        RTX,
        "has no {op} that is both strided and dilated",
        lambda n: _above_one(n, "strides") and _above_one(n, "dilations"),
    ),
    Limit(
        "Conv ConvTranspose",
        EVERY,
        "has no {op} along more than three axes",
        lambda n: n.inputs[0].rank > 2 + MAX_CONVOLVED_AXES,
    ),
    Limit("Conv", CLASSIC, "needs the kernel_shape of a {op} whose weight or bias is computed", lacks_kernel_shape),
    Limit("ConvTranspose", EVERY, "works out the implied padding of {op} differently", implies_padding),
    Limit("ConvTranspose", EVERY, "leaves a computed bias out of the output padding of {op}", pads_after_bias),
    # Sampling
    Limit("Resize", EVERY, "needs sizes for all axes in a {op} of a dynamic shape", lists_some_sizes),
    Limit("Resize", EVERY, "has no antialiased {op}", lambda n: n.attrs.get("antialias")),
    Limit("Resize", EVERY, "has no {op} of integers", of_kind("biu")),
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
)
