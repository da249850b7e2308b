"""Shapes of products, convolutions, pools and the other operators that look at a neighbourhood."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..ir import Decline, Facts, Node, Shape
from ..prover import Prover
from ..sizes import Size, product
from .formulas import FloatFormula, truncated
from .layout import INT64, Inference, broadcast, ints_in, like, sizes_in


def _matmul(node: Node, region: Prover) -> Facts:
    a, b = node.inputs[0].shape, node.inputs[1].shape
    return like(node, [*broadcast(region, a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())])


def _gemm(node: Node, _: Prover) -> Facts:
    a, b = node.inputs[0].shape, node.inputs[1].shape
    rows = a[1] if node.attrs.get("transA") else a[0]
    columns = b[0] if node.attrs.get("transB") else b[1]
    return like(node, [rows, columns])


def _einsum(node: Node, region: Prover) -> Facts:
    left, arrow, right = node.attrs["equation"].replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        right = "." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    sizes: dict[str, Shape] = {".": ()}
    for term, value in zip(left.split(","), node.inputs, strict=True):
        rest = value.shape
        for letter in term:
            width = value.rank - len(term) + 1 if letter == "." else 1
            sizes[letter], rest = broadcast(region, sizes.get(letter, ()), rest[:width]), rest[width:]
    return like(node, [size for letter in right for size in sizes[letter]])


def _geometry(node: Node, kernel: Sequence[Size]) -> list[tuple[Size, Size, int, int, int]]:
    """For each spatial axis: the input's length, the dilated window, the stride and the two pads."""
    axes = range(len(kernel))
    strides, dilations = (node.attrs.get(name) or [1] * len(axes) for name in ("strides", "dilations"))
    pads = node.attrs.get("pads") or [0] * 2 * len(axes)
    lengths = node.inputs[0].shape[2:]
    return [(lengths[i], (kernel[i] - 1) * dilations[i] + 1, strides[i], pads[i], pads[i + len(axes)]) for i in axes]


def _window_counts(node: Node, kernel: Sequence[Size], region: Prover) -> list[Size]:
    counts = []
    for length, window, stride, before, after in _geometry(node, kernel):
        room = length + before + after - window
        if node.attrs.get("auto_pad", "").startswith("SAME"):
            counts.append((length + stride - 1) // stride)
        elif node.attrs.get("ceil_mode"):
            # A last window that would start in the padding is dropped.
            counts.append(region.minimum((room + stride - 1) // stride, (length + before - 1) // stride) + 1)
        else:
            counts.append(room // stride + 1)
    return counts


def _conv(node: Node, region: Prover) -> Facts:
    x, weights = node.inputs[0].shape, node.inputs[1].shape
    return like(node, [x[0], weights[0], *_window_counts(node, weights[2:], region)])


def _conv_transpose(node: Node, _: Prover) -> Facts:
    x, weights = node.inputs[0].shape, node.inputs[1].shape
    extra = node.attrs.get("output_padding") or [0] * (len(x) - 2)
    same = node.attrs.get("auto_pad", "").startswith("SAME")
    lengths = [
        length * stride if same else (length - 1) * stride + window - before - after + extra[axis]
        for axis, (length, window, stride, before, after) in enumerate(_geometry(node, weights[2:]))
    ]
    lengths = node.attrs.get("output_shape", lengths)[2 - len(x) :]
    return like(node, [x[0], weights[1] * node.attrs.get("group", 1), *lengths])


def _pool(node: Node, region: Prover) -> list[Facts]:
    x = node.inputs[0].shape
    shape = (*x[:2], *_window_counts(node, node.attrs["kernel_shape"], region))
    return [like(node, shape), Facts(INT64, shape, span=(0, product(x)))]


def _resize(node: Node, region: Prover) -> Facts:
    shape = list(node.inputs[0].shape)
    axes = node.attrs.get("axes", range(len(shape)))
    if node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Decline("the sizes are not the ones given")
    if node.input(3) and node.inputs[3].shape != (0,):
        lengths = sizes_in(node.inputs[3])
    elif (scales := node.inputs[2].const) is not None and "crop" not in str(node.attrs):
        lengths = tuple(_scaled(shape[axis], scale, region) for axis, scale in zip(axes, scales, strict=True))
    else:
        raise Decline("the scales are not constant")
    for axis, length in zip(axes, lengths, strict=True):
        shape[axis] = length
    return like(node, shape)


def _scaled(length: Size, scale: np.float32, region: Prover) -> Size:
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator <= 64:
        return length * numerator // denominator
    exact = truncated(FloatFormula(f"scale({scale!r})", lambda n: np.asarray(n, np.float32) * scale, (length,)))
    return region.unknown(0, length * math.ceil(scale)) if exact is None else exact


def _col2im(node: Node, _: Prover) -> Facts:
    batch, rows, _columns = node.inputs[0].shape
    return like(node, [batch, rows // product(sizes_in(node.inputs[2])), *sizes_in(node.inputs[1])])


def _rearrange_blocks(node: Node, _: Prover) -> Facts:
    (n, c, h, w), block = node.inputs[0].shape, node.attrs["blocksize"]
    if node.op == "DepthToSpace":
        return like(node, [n, c // block**2, h * block, w * block])
    return like(node, [n, c * block**2, h // block, w // block])


def _dft(node: Node, _: Prover) -> Facts:
    shape = [*node.inputs[0].shape[:-1], 2]
    axis = ints_in(node.inputs[2])[0] if node.input(2) else node.attrs.get("axis", -2 if node.body.opset >= 20 else 1)
    if node.attrs.get("onesided") and node.attrs.get("inverse"):
        shape[axis], shape[-1] = sizes_in(node.inputs[1])[0] if node.input(1) else (shape[axis] - 1) * 2, 1
        return like(node, shape)
    length = sizes_in(node.inputs[1])[0] if node.input(1) else shape[axis]
    shape[axis] = length // 2 + 1 if node.attrs.get("onesided") else length
    return like(node, shape)


def _stft(node: Node, _: Prover) -> Facts:
    batch, samples = node.inputs[0].shape[:2]
    frame = sizes_in(node.inputs[3])[0] if node.input(3) else node.inputs[2].shape[0]
    bins = frame // 2 + 1 if node.attrs.get("onesided", 1) else frame
    return like(node, [batch, (samples - frame) // sizes_in(node.inputs[1])[0] + 1, bins, 2])


def _affine_grid(node: Node, _: Prover) -> Facts:
    batch, _channels, *lengths = sizes_in(node.inputs[1])
    return like(node, [batch, *lengths, len(lengths)])


INFERENCES: dict[str, Inference] = {
    **dict.fromkeys(("AveragePool", "MaxPool", "LpPool"), _pool),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _rearrange_blocks),
    "AffineGrid": _affine_grid,
    "Col2Im": _col2im,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DFT": _dft,
    "DeformConv": _conv,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "GridSample": lambda node, _: like(node, [*node.inputs[0].shape[:2], *node.inputs[1].shape[1:-1]]),
    "GroupNormalization": lambda node, _: like(node, node.inputs[0].shape),
    "MatMul": _matmul,
    "MaxUnpool": lambda node, _: like(node, sizes_in(node.input(2))),
    "Resize": _resize,
    "STFT": _stft,
}
