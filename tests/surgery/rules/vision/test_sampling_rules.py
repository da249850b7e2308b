import itertools

import numpy as np
import pytest
import torch.nn.functional as F

from pth2trt.pipeline.errors import ConversionError
from support.graphs import fixed
from support.onnx_text import attributes, by_torch, tensor

DIMS = {"h": (5, 12, 23), "w": (4, 9, 30)}
PADDINGS = ("zeros", "border", "reflection")


def sampling(axes, **attrs):
    x, grid = tensor("x", ["n", 2, *[3, "h", 4][-axes:]]), tensor("grid", ["n", *[2, 5, 3][-axes:], axes])
    text = f"g ({x}, {grid}) => (float[] y) {{ y = GridSample {attributes(**attrs)} (x, grid) }}"
    return {"graph": text, "dims": {"n": (1, 2, 3), "h": (1, 4, 7)}, "ranges": {"grid": (-2.5, 2.5)}}


@pytest.mark.parametrize(("axes", "mode"), [(3, "linear"), (3, "nearest"), (2, "cubic")])
@pytest.mark.parametrize(("padding", "aligned"), list(itertools.product(PADDINGS, (0, 1))))
def test_grid_sample_by_taps_matches_pytorch(axes, mode, padding, aligned):
    name = mode if mode == "nearest" else f"bi{mode}"
    expected = by_torch(lambda x, grid: F.grid_sample(x, grid, name, padding, bool(aligned)))
    case = sampling(axes, mode=mode, padding_mode=padding, align_corners=aligned)
    result = fixed(**case, expected=expected, build=(mode, padding, aligned) == ("linear", "zeros", 0))
    assert "GridSample" not in result.ops


def test_linear_mode_is_left_to_the_default():
    (node,) = fixed(**sampling(2, mode="linear", padding_mode="border")).model.graph.node
    assert [attribute.name for attribute in node.attribute] == ["padding_mode"]
    assert not fixed(**sampling(2, mode="nearest")).fired


def test_rtx_samples_volumes_itself():
    assert not fixed(**sampling(3, mode="linear"), target="tensorrt-rtx").fired


@pytest.mark.parametrize(("axes", "aligned"), list(itertools.product((2, 3), (0, 1))))
def test_affine_grid_matches_pytorch(axes, aligned):
    text = f"""g (float[2,{axes},{axes + 1}] theta, {tensor("x", [2, 1, *[3, "h", "w"][-axes:]])}) => (float[] y) {{
        s = Shape(x)
        y = AffineGrid <align_corners={aligned}> (theta, s) }}"""
    expected = by_torch(lambda theta, x: F.affine_grid(theta, x.shape, bool(aligned)))
    assert fixed(text, DIMS, expected=expected, build=axes == 2 and aligned).fired["affine-grid-ranges"]


def resizing(by, values, dtype="float32", **attrs):
    operands = '"", c' if by == "scales" else '"", "", c'
    x, y = tensor("x", [1, 2, "h", "w"], dtype), tensor("y", [1, "p", "q", "r"], dtype)
    text = f"g ({x}) => ({y}) {{ y = Resize {attributes(**attrs)} (x, {operands}) }}"
    return {"graph": text, "constants": {"c": np.array(values, np.float32 if by == "scales" else np.int64)}}


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("size", [(3, 4), (11, 40), (1, 7)])
def test_antialiasing_matches_pytorch(mode, size):
    case = resizing("sizes", [1, 2, *size], mode=mode, antialias=1, exclude_outside=1, cubic_coeff_a=-0.5)
    expected = by_torch(lambda x: F.interpolate(x, size, mode=f"bi{mode}", antialias=True))
    assert fixed(**case, dims=DIMS, expected=expected, build=size == (3, 4)).fired["resize-taps"]


@pytest.mark.parametrize("mapping", ["half_pixel", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_uneven_scales_keep_their_coordinates(mapping, mode):
    case = resizing("scales", [1, 1, 0.375, 1.7], mode=mode, coordinate_transformation_mode=mapping)
    assert "Resize" not in fixed(**case, dims=DIMS, build=(mapping, mode) == ("half_pixel", "linear")).ops


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_halving_stays_native(mode):
    case = resizing("scales", [1, 1, 0.5, 0.25], mode=mode)
    result = fixed(**case, dims=DIMS, build=mode == "linear")
    assert (result.fired["resize-by-fraction"], result.ops["Resize"]) == (1, 1)
    assert not fixed(**case, dims={"h": (4, 8, 16, 2), "w": (4, 8, 16, 4)}).fired


def test_whole_scales_are_left_alone():
    assert not fixed(**resizing("scales", [1, 1, 2, 3], mode="linear"), dims=DIMS).fired


@pytest.mark.parametrize("dtype", ["int32", "uint8"])
def test_nearest_resizing_of_integers(dtype):
    case = resizing("scales", [1, 1, 2, 2], dtype, nearest_mode="floor", coordinate_transformation_mode="asymmetric")
    assert "Resize" not in fixed(**case, dims=DIMS, ranges={"x": (0, 255)}, build=True).ops


def test_interpolated_integers_are_refused_at_their_line():
    with pytest.raises(ConversionError, match=r"(?s)net.py:1.*float"):
        fixed(**resizing("scales", [1, 1, 2, 2], "int32", mode="linear"), dims=DIMS)
