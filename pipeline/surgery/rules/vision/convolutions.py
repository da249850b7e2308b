"""Folding, and the convolutions that TensorRT rejects."""

from __future__ import annotations

from dataclasses import replace

from ....graph.spatial import patches
from ...rule import Builder, Decline, Node, Replacement, rule
from .operands import as_length, as_value, emitter, windows_of


@rule("Col2Im")
def col2im(node: Node, op: Builder) -> Replacement:
    """Writes Col2Im (`fold`), which TensorRT lacks, with no scatter.

    Axis by axis, each pixel gathers the few elements that fall on it and sums them. The work is linear in the input,
    whatever the kernel, and the image and the kernel may have dynamic sizes.

        Col2Im(x, image, kernel)   →   ReduceSum(Where(lands, Gather(x, sources), 0)), for each axis
    """
    x, image, kernel = node.inputs
    if image.sizes is None or kernel.sizes is None:
        raise Decline("the image's or the kernel's size does not follow from the inputs' shapes")
    g = emitter(op)
    windows, lengths = windows_of(node, op, g, kernel.sizes), [as_length(op, g, size) for size in image.sizes]
    counts = [window.count(g, length) for window, length in zip(windows, lengths, strict=True)]
    return as_value(patches.fold(g, g.term(x), lengths, windows, counts))


@rule("Conv", "ConvTranspose", only_if_rejected=True)
def dynamic_kernel(node: Node, op: Builder) -> Replacement:
    """Writes a convolution whose kernel has a dynamic shape as a matrix product.

    TensorRT takes weights that are computed, but must know their shape. Correlating with a template of any size, or
    with one filter for each object, becomes a product with the input's patches.

        Conv(x, w)   →   MatMul(Reshape(w), unfold(x))
    """
    x, weight, g = node.inputs[0], node.inputs[1], emitter(op)
    if all(isinstance(size, int) for size in weight.shape):
        return None
    bias, windows = node.input(2), windows_of(node, op, g, weight.shape[2:])
    operands = g.term(x), g.term(weight), None if bias is None else g.term(bias), node.attrs.get("group", 1)
    if node.op == "Conv":
        return as_value(patches.convolve(g, *operands, windows))
    if "output_shape" in node.attrs or node.attrs.get("auto_pad", "NOTSET").startswith("SAME"):
        raise Decline("its padding is implied by the output's shape", "give the padding explicitly")
    extras = zip(windows, node.attrs.get("output_padding", [0] * len(windows)), strict=True)
    return as_value(patches.convolve_transposed(g, *operands, [replace(w, after=w.after - n) for w, n in extras]))


@rule("ConvTranspose", only_if_rejected=True)
def dilated_deconvolution(node: Node, op: Builder) -> Replacement:
    """Writes the dilation of a strided ConvTranspose into its kernel, as zeros.

    TensorRT-RTX builds a transposed convolution that is strided or dilated, but not both.

        ConvTranspose<stride=2, dilation=2>(x, [a, b, c])   →   ConvTranspose<stride=2>(x, [a, 0, b, 0, c])
    """
    weight, dilations = node.inputs[1], node.attrs.get("dilations", ())
    if all(step == 1 for step in dilations) or not all(isinstance(size, int) for size in weight.shape):
        return None
    for axis, step in enumerate(dilations, 2):
        length = weight.shape[axis]
        assert isinstance(length, int)
        sources = [length if position % step else position // step for position in range((length - 1) * step + 1)]
        weight = op.Gather(op.Pad(weight, [0, 1], None, [axis]), sources, axis=axis)
    attributes = node.attrs | {"dilations": None, "kernel_shape": weight.shape[2:]}
    return op.ConvTranspose(node.inputs[0], weight, node.input(2), **attributes)
