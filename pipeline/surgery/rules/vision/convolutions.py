"""Folding, and the convolutions that TensorRT rejects."""

from __future__ import annotations

from dataclasses import replace

from ....graph.spatial import patches
from ...capabilities.vision import MAX_CONVOLVED_AXES, implies_padding, pads_after_bias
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
    with one filter for each object, becomes a product with the input's patches. So does one along four axes.

        Conv(x, w)   →   MatMul(Reshape(w), unfold(x))
    """
    x, weight, g = node.inputs[0], node.inputs[1], emitter(op)
    if all(isinstance(size, int) for size in weight.shape) and x.rank <= 2 + MAX_CONVOLVED_AXES:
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


@rule("ConvTranspose", only_if_rejected=True)
def deconvolution_padding(node: Node, op: Builder) -> Replacement:
    """States the padding of a ConvTranspose, and adds a computed bias after it.

    The parser splits the padding that `output_shape` implies the other way round, and ignores that attribute and
    `output_padding` beside `auto_pad`. It leaves a computed bias out of the rows that `output_padding` appends.

        ConvTranspose<output_shape=[12]>(x)   →   ConvTranspose<pads=[1, 0]>(x)
    """
    x, weight = node.inputs[:2]
    axes = x.rank - 2
    if not implies_padding(node):
        if not pads_after_bias(node):
            return None
        return op.Add(op.copy(node, [x, weight])[0], op.Unsqueeze(node.inputs[2], list(range(1, axes + 1))))
    strides, dilations = (node.attrs.get(name, [1] * axes) for name in ("strides", "dilations"))
    extras, automatic = list(node.attrs.get("output_padding", [0] * axes)), node.attrs.get("auto_pad", "NOTSET")
    before, after = [], []
    for axis, (length, kernel) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
        whole = strides[axis] * (length - 1) + extras[axis] + (kernel - 1) * dilations[axis] + 1
        if "output_shape" in node.attrs:
            total = whole - node.attrs["output_shape"][axis - axes]
        else:
            total = 0 if automatic == "VALID" else whole - length * strides[axis]
        if not isinstance(total, int):
            raise Decline("its padding changes with the input's size", "give the padding explicitly")
        if "output_shape" in node.attrs:
            extras[axis] += max(-total, 0)
        total = max(total, 0)
        before.append(total // 2 if automatic == "SAME_UPPER" else total - total // 2)
        after.append(total - before[-1])
    return op.copy(node, node.inputs, pads=before + after, output_padding=extras, auto_pad=None, output_shape=None)
