"""Each model returns many results, so that one export checks them all at every probed size."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import deform_conv2d

from pth2trt.pipeline.errors import ConversionError
from support.convert import convert, module_of

IMAGE = {"x": ["n", 2, "h", "w"]}
DIMS = {"n": (1, 2, 3), "h": (8, 12, 41), "w": (9, 16, 50)}
DYNAMO = {"export": {"exporter": "dynamo"}}
EVERY_HEIGHT = [{"n": 1, "h": h, "w": h + 9} for h in range(8, 42)]


def resizes(x):
    h, w = x.shape[2:]
    return (
        F.interpolate(x, (14, 46)),
        F.interpolate(x, (h + 3, w // 2), mode="nearest-exact"),
        F.interpolate(x, scale_factor=0.7),
        F.interpolate(x[..., 0], scale_factor=1.3, mode="linear"),
        F.interpolate(x, scale_factor=(0.6, 1.05), mode="bilinear"),
        F.interpolate(x, scale_factor=0.3, mode="bicubic"),
        F.interpolate(x, scale_factor=0.5, mode="bilinear", align_corners=True),
        F.interpolate(x, scale_factor=0.5, mode="bilinear"),
        F.interpolate(x[:, None], scale_factor=1.5, mode="trilinear"),
        F.interpolate(x, (10, 11), mode="bilinear", antialias=True),
        F.interpolate(x, (h // 3, 20), mode="bicubic", antialias=True, align_corners=True),
        F.interpolate(x, scale_factor=0.4, mode="bicubic", antialias=True),
        F.interpolate(x, scale_factor=(20.1 / h, 7.1 / w), mode="bicubic"),
    )


@pytest.mark.slow
def test_resizing_is_exact_at_every_size():
    result = convert(module_of(resizes), IMAGE, DIMS, **DYNAMO)
    assert "If" not in result.ops
    result.assert_right_at(*EVERY_HEIGHT)


@pytest.mark.skipif(not hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"), reason="this PyTorch has no Lanczos filter")
@pytest.mark.slow
def test_lanczos():
    lanczos = module_of(lambda x: F.interpolate(x, (10, 11), mode="lanczos", antialias=True))
    convert(lanczos, IMAGE, DIMS, build=False, **DYNAMO).assert_right_at(*EVERY_HEIGHT)


def test_everyday_resizing_stays_native():
    def everyday(x):
        double = F.interpolate(x, scale_factor=2)
        return double, F.interpolate(x, double.shape[2:]) + 1, F.interpolate(x, (7, 9), mode="bicubic")

    ops = convert(module_of(everyday), IMAGE, DIMS, build=False, **DYNAMO).ops
    assert (ops["Resize"], ops["Range"]) == (3, 0)


def test_interpolating_uint8_is_refused_with_advice():
    image = {"x": {"shape": [1, 3, 8, 8], "dtype": "uint8"}}
    with pytest.raises(ConversionError, match="convert the image to float"):
        convert(module_of(lambda x: F.interpolate(x, (5, 5), mode="bilinear")), image, **DYNAMO)


def patches(x):
    h, w = x.shape[2:]
    window = {"kernel_size": (3, 2), "dilation": (2, 1), "padding": 1, "stride": (1, 3)}
    theta = x[:, :, 0, :3]
    return (
        F.fold(F.unfold(x, **window).sin(), (h, w), **window),
        F.fold(F.unfold(x[0], (h // 4, 3), stride=2).cos(), (h, w), (h // 4, 3), stride=2),
        x.unfold(2, h // 2, 3).unfold(-2, 4, w // 4),
        F.grid_sample(x, F.affine_grid(theta, x.shape, align_corners=False), align_corners=False),
        *(F.pad(x, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")),
    )


@pytest.mark.slow
def test_patches_grids_and_padding_follow_dynamic_sizes():
    assert "If" not in convert(module_of(patches), IMAGE, DIMS, **DYNAMO).ops


def convolutions(x, template):
    n, _, h, w = x.shape
    folded, filters = x.reshape(1, n * 2, h, w), template[:, :, :3, :3].reshape(n * 2, 1, 3, 3)
    return (
        F.conv2d(folded, filters, groups=n * 2),
        F.conv2d(folded, filters.expand(-1, 2, -1, -1), filters[:, 0, 0, 0], 2, 1, groups=n),
        F.conv_transpose2d(folded, filters, None, 2, 1, 1, groups=n),
        F.conv2d(x, template, padding="same"),
        F.conv1d(x[0, :, 0], template[:, :, 0], dilation=2),
    )


@pytest.mark.slow
def test_groups_and_kernels_that_follow_the_input():
    inputs, dims = IMAGE | {"template": ["n", 2, "k", "k"]}, DIMS | {"k": (3, 4, 5)}
    assert "If" not in convert(module_of(convolutions), inputs, dims, **DYNAMO).ops


@pytest.mark.slow
def test_deformable_convolution_and_antialiasing_through_torchscript():
    def network(x, offset, weight):
        larger = F.interpolate(deform_conv2d(x, offset, weight, padding=1), scale_factor=1.5, mode="nearest-exact")
        return F.interpolate(larger, (3, 4), mode="bicubic", antialias=True)

    module = module_of(network)
    inputs = {"x": ["n", 2, 5, 6], "offset": ["n", 18, 5, 6], "weight": [3, 2, 3, 3]}
    assert convert(module, inputs, {"n": (1, 2, 3)}, build=False, export={"exporter": "torchscript"}).fired[
        "deform-conv"
    ]


@pytest.mark.parametrize("dtype", ["int64", "uint8", "int8"])
@pytest.mark.slow
def test_shifts_and_wrapping_arithmetic(dtype):
    def shifts(a, count):
        return (
            a << 3,
            a >> 2,
            a << count,
            a >> count,
            1 << count,
            (a ^ count) & 0x3C,
            -a * 3 + count,
            a // 3,
            a % 7,
            a.abs(),
        )

    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    inputs = {name: {"shape": ["n"], "dtype": dtype, "range": [0, 7]} for name in ("a", "count")}
    result = convert(module_of(shifts), inputs, {"n": (1, 8, 70)}, **DYNAMO)
    result.assert_right_at({"a": rng.integers(limits.min, limits.max, 70, dtype), "count": np.arange(70, dtype=dtype)})


def test_fake_quantization_to_other_ranges():
    scales, zeros = torch.tensor([0.125, 0.03125]), torch.tensor([1, 0], dtype=torch.int32)

    def quantize(x):
        four_bits = torch.fake_quantize_per_tensor_affine(x, 0.0625, 3, 0, 15)
        return four_bits, torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -7, 7)

    assert convert(module_of(quantize), IMAGE, DIMS, build=False, **DYNAMO).ops["Round"] == 2


@pytest.mark.slow
def test_a_model_trained_with_fake_quantization_keeps_its_scales():
    quantization = torch.ao.quantization
    symmetric = {"dtype": torch.qint8, "qscheme": torch.per_tensor_symmetric, "quant_min": -128, "quant_max": 127}
    model = torch.nn.Sequential(
        quantization.FusedMovingAvgObsFakeQuantize(**symmetric), torch.nn.Tanh(), quantization.FakeQuantize()
    )
    model(torch.linspace(-1, 0.7, 50))
    model.apply(quantization.disable_observer).eval()
    ops = convert(model, IMAGE, DIMS, build=False, **DYNAMO).ops
    assert (ops["QuantizeLinear"], ops["Where"], ops["If"]) == (1, 0, 0)


@pytest.mark.slow
def test_negative_padding_stacked_lists_and_long_output_padding():
    def layout(x, weight):
        return (
            *(F.pad(x, (-7, 2, 3, -1), mode) for mode in ("reflect", "replicate", "circular")),
            torch.vstack([x[0, 0, 0], x[0, 1, 1]]),
            torch.dstack([x[0, 0], x[0, 1]]),
            F.conv_transpose2d(x, weight, None, 1, 1, 1, 1, (2, 3)),
        )

    convert(module_of(layout), IMAGE | {"weight": [2, 3, 2, 2]}, DIMS, build=False, **DYNAMO)
