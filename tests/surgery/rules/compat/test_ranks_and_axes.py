import random

import numpy as np
import onnx
import pytest
import torch

from pth2trt.pipeline.errors import ConversionError
from support.graphs import fixed
from support.onnx_text import by_torch

N = {"n": (1, 3, 6)}


@pytest.mark.parametrize("step", ["Softmax", "LogSoftmax <axis=0>", "ArgMax <keepdims=0>", "ArgMin <axis=-1>"])
def test_one_dimensional_softmax_and_argmax(step):
    kind = "int64" if "Arg" in step else "float"
    assert fixed(f"g (float[n] x) => ({kind}[] y) {{ y = {step} (x) }}", N, build=True).fired["vector-as-row"]
    assert not fixed(f"g (float[n,2] x) => ({kind}[] y) {{ y = {step} (x) }}", N).fired["vector-as-row"]


def test_a_reduction_of_a_scalar():
    assert "ReduceL2" in fixed("g (float x) => (float y) { y = ReduceL2(x) }", build=True).ops


def test_a_slice_with_no_axes():
    text = "g (float[n,4,3] x) => (float[] y) { y = Slice(x, a, b) }"
    (node,) = fixed(text, N, constants={"a": [0, 1], "b": [1, 3]}, build=True).model.graph.node
    assert len(node.input) >= 4


def test_a_reverse_slice_ends_above_the_lowest_int64():
    text = "g (float[n,4] x) => (float[] y) { y = Slice(x, back, end, axis, back) }"
    model = fixed(text, N, constants={"back": [-1], "end": [-(2**63)], "axis": [0]}, build=True).model
    assert all(onnx.numpy_helper.to_array(tensor).min() > -(2**63) for tensor in model.graph.initializer)


def test_pad_with_computed_axes():
    text = """g (float[n,4] x) => (float[] y) <int64[2] pads = {1, 2}, int64[1] two = {2}> {
        s = Shape <end=1> (x)  axes = Mod(s, two)  y = Pad(x, pads, "", axes) }"""
    assert fixed(text, N, build=True).fired["pad-axes"]


def test_eye_like_of_a_dynamic_shape():
    assert fixed("g (float[n,4] x) => (float[] y) { y = EyeLike <k=1> (x) }", N, build=True).fired["eye-like"]


def through_high_rank(step, shape, **constants):
    text = f"""g (float[n,{np.prod(shape)}] x) => (float[] y) {{
        v = Reshape(x, high)  {step}  y = Reshape(r, flat) }}"""
    return {"graph": text, "dims": N, "constants": {"high": [-1, *shape], "flat": [-1], **constants}}


@pytest.mark.parametrize("seed", range(6))
def test_any_permutation_of_many_axes(seed):
    rng = random.Random(seed)
    shape = [rng.choice((1, 2, 2, 2, 3)) for _ in range(8 + seed)]
    perm = rng.sample(range(len(shape) + 1), len(shape) + 1)
    expected = by_torch(lambda x: x.view(-1, *shape).permute(perm).flatten())
    case = through_high_rank(f"r = Transpose <perm={perm}> (v)", shape)
    assert fixed(**case, expected=expected, build=seed == 5).fired["high-rank"]


@pytest.mark.parametrize(
    "step",
    [
        "m = ReduceMean(v, axes)  d = Sub(v, m)  r = Relu(d)",
        "r = Softmax <axis=4> (v)",
        "a, b = Split <axis=-2, num_outputs=2> (v)  r = Concat <axis=3> (b, a)",
        "r = Slice(v, starts, ends, axes)",
        "r = Gather <axis=5> (v, starts)",
        "m = ReduceMax(v, axes)  s = Shape(v)  r = Expand(m, s)",
    ],
)
def test_operators_between_high_rank_views(step):
    fixed(**through_high_rank(step, [2] * 9, axes=[2, 7], starts=[1, 0], ends=[2, 1]), build="Mean" in step)


def test_eight_axes_are_left_alone():
    assert not fixed(**through_high_rank("r = Transpose(v)", [2] * 7)).fired["high-rank"]


def test_an_output_of_nine_axes_is_refused():
    with pytest.raises(ConversionError, match="at most 8 axes"):
        fixed("g (float[512] x) => (float[] y) { y = Reshape(x, high) }", constants={"high": [2] * 9})


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...xi,oij,...yj->...oxy", ["n,5,4", "3,4,4", "n,5,4"]),
        ("...ii,...iJ->...J", ["n,3,3", "n,3,2"]),
        ("...i,...i", ["2,n,4", "1,4"]),
        ("iji->j", ["n,2,n"]),
        ("ij,jk", ["n,1", "3,2"]),
        ("bA", ["n,3"]),
    ],
)
@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_einsum_forms_match_pytorch(equation, shapes, dtype):
    names = [f"x{index}" for index in range(len(shapes))]
    inputs = ", ".join(f"{dtype}[{shape}] {name}" for shape, name in zip(shapes, names, strict=True))
    text = f'g ({inputs}) => ({dtype}[] y) {{ y = Einsum <equation="{equation}"> ({", ".join(names)}) }}'
    expected = by_torch(lambda *operands: torch.einsum(equation, *operands))
    result = fixed(text, N, ranges=dict.fromkeys(names, (-9, 9)), expected=expected, build="J" in equation)
    assert result.fired["plain-einsum"] == 1


def test_a_plain_einsum_is_left_alone():
    text = 'g (float[n,3] a, float[3,2] b) => (float[] y) { y = Einsum <equation="ij,jk->ik"> (a, b) }'
    assert not fixed(text, N).fired["plain-einsum"]


def test_cropping_and_wrapping_are_separate_steps():
    text = 'g (float[n,6] x) => (float[] y) { y = Pad <mode="wrap"> (x, pads) }'
    expected = by_torch(lambda x: torch.cat([x[:, 1:], x[:, 1:3]], 1))
    assert fixed(text, N, constants={"pads": [0, -1, 0, 2]}, expected=expected).fired["crop-before-padding"] == 1
    assert not fixed(text, N, constants={"pads": [0, 1, 0, 2]}).fired


@pytest.mark.parametrize("attrs", ["", "<reverse=1>", "<exclusive=1, reverse=1>"])
@pytest.mark.slow
def test_a_long_cumulative_sum_is_taken_in_blocks(attrs):
    text = f"g (int32[n,2] x) => (int32[n,2] y) <int64 axis = {{0}}> {{ y = CumSum {attrs} (x, axis) }}"
    long = {"n": (1, 3000, 140_000)}
    assert fixed(text, long, ranges={"x": (-9, 9)}, probes=1, build=not attrs).ops["CumSum"] == 3
    assert not fixed(text, long, probes=1, target="tensorrt-rtx").fired
    assert not fixed(text, N).fired
