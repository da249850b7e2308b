import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import deform_conv2d

from support.graphs import fixed
from support.onnx_text import attributes, by_torch, tensor

DIMS = {"n": (1, 2, 3), "h": (7, 9, 14), "w": (7, 8, 11)}


def pairs(rng, *ranges):
    return [[rng.randint(*bounds) for _ in range(2)] for bounds in ranges]


@pytest.mark.parametrize("seed", range(8))
def test_col2im_matches_fold(seed):
    kernel, stride, padding, dilation = pairs(random.Random(seed), (1, 3), (1, 4), (0, 2), (1, 2))
    window = {"strides": stride, "pads": padding * 2, "dilations": dilation}
    text = f"""g (float[n,2,h,w] x) => (float[] y) {{
        c = Conv {attributes(**window)} (x, filters)
        r = Reshape(c, flat)
        s = Shape <start=2> (x)
        y = Col2Im {attributes(**window)} (r, s, kernel) }}"""
    filters = np.random.default_rng(seed).normal(size=(3 * kernel[0] * kernel[1], 2, *kernel)).astype(np.float32)

    def fold(x):
        columns = F.conv2d(x, torch.tensor(filters), None, stride, padding, dilation).flatten(2)
        return F.fold(columns, x.shape[2:], kernel, dilation, padding, stride)

    constants = {"filters": filters, "flat": [0, 0, -1], "kernel": kernel}
    assert fixed(text, DIMS, constants=constants, expected=by_torch(fold), build=seed == 0).fired["col2im"]


def test_col2im_of_a_volume():
    text = "g (float[1,16,18] x) => (float[] y) { y = Col2Im <strides=[1,2,1]> (x, image, kernel) }"
    assert fixed(text, constants={"image": [3, 6, 4], "kernel": [2, 2, 2]}, build=True).fired["col2im"]


@pytest.mark.parametrize("seed", range(6))
def test_a_kernel_of_dynamic_shape(seed):
    stride, padding, dilation = pairs(random.Random(seed), (1, 3), (0, 1), (1, 2))
    groups, transposed = 1 + seed % 2, seed >= 3
    attrs = {"strides": stride, "pads": padding * 2, "dilations": dilation, "group": groups}
    extra = [step - 1 for step in stride]
    if transposed:
        operator, shape = f"ConvTranspose {attributes(**attrs, output_padding=extra)}", [4, 6 // groups, "k", 2]
        conv = by_torch(lambda x, w, b: F.conv_transpose2d(x, w, b, stride, padding, extra, groups, dilation))
    else:
        operator, shape = f"Conv {attributes(**attrs)}", [6, 4 // groups, "k", 2]
        conv = by_torch(lambda x, w, b: F.conv2d(x, w, b, stride, padding, dilation, groups))
    text = f"g (float[n,4,h,w] x, {tensor('k', shape)}, float[6] b) => (float[] y) {{ y = {operator} (x, k, b) }}"
    assert fixed(text, DIMS | {"k": (1, 2, 4)}, expected=conv, build=seed in (1, 4)).fired["dynamic-kernel"]


def test_a_computed_kernel_of_fixed_shape_stays_a_convolution():
    assert not fixed("g (float[n,4,h,w] x, float[6,4,3,3] k) => (float[] y) { y = Conv(x, k) }", DIMS).fired[
        "dynamic-kernel"
    ]


@pytest.mark.parametrize(("target", "fires"), [("portable", 1), ("tensorrt", 0)])
def test_strided_and_dilated_deconvolution(target, fires):
    text = "g (float[n,2,h,w] x) => (float[] y) { y = ConvTranspose <strides=[2,1], dilations=[2,3]> (x, k) }"
    kernel = np.random.default_rng(0).normal(size=(2, 3, 3, 2)).astype(np.float32)
    result = fixed(text, DIMS, constants={"k": kernel}, build=bool(fires), target=target)
    assert (result.fired["dilated-deconvolution"], result.ops) == (fires, {"ConvTranspose": 1})


def deformable(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    kernel, stride, padding, dilation = pairs(rng, (1, 3), (1, 2), (0, 2), (1, 2))
    groups, offset_groups, masked, taps = rng.choice((1, 2)), rng.choice((1, 2, 4)), seed % 3, kernel[0] * kernel[1]
    shapes = {"to_offset": (2 * offset_groups * taps, 4), "to_mask": (offset_groups * taps, 4), "k": (6, 4 // groups)}
    constants = {name: values.normal(size=(*shape, *kernel)).astype(np.float32) for name, shape in shapes.items()}
    constants["b"] = values.normal(size=6).astype(np.float32)
    window = {"strides": stride, "pads": padding * 2, "dilations": dilation}
    text = f"""g (float[n,4,h,w] x) => (float[] y) {{
        o = Conv {attributes(**window)} (x, to_offset)
        m = Conv {attributes(**window)} (x, to_mask)
        y = DeformConv {attributes(**window, group=groups, offset_group=offset_groups)}
            (x, k, o, b{", m" if masked else ""})
    }}"""

    def convolve(x):
        offset, mask, weight, bias = map(torch.tensor, constants.values())
        offset, mask = (F.conv2d(x, side, None, stride, padding, dilation) for side in (offset, mask))
        return deform_conv2d(x, offset, weight, bias, stride, padding, dilation, mask if masked else None)

    return {"graph": text, "dims": DIMS, "constants": constants, "expected": by_torch(convolve)}, kernel


@pytest.mark.parametrize("seed", range(8))
def test_deform_conv_matches_torchvision_and_samples_a_row_at_a_time(seed):
    case, kernel = deformable(seed)
    assert fixed(**case, build=seed == 5).ops["GridSample"] == kernel[0]


def test_classic_tensorrt_does_not_get_a_deformable_convolution_whose_axes_differ():
    assert not fixed(**deformable(1)[0], target="tensorrt").ops["DeformConv"]
