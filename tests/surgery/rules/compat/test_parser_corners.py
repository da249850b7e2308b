"""Each graph is right in ONNX Runtime, and is one that some TensorRT parser rejects or misreads."""

import numpy as np
import onnx
import pytest
import torch

from pth2trt.pipeline.errors import ConversionError
from support.graphs import fixed
from support.onnx_text import by_torch

N = {"n": (2, 3, 6)}
IMAGE = "float[n,4,5,5] x"
DECONVOLUTION = f"{IMAGE}, float[4,3,3,3] w, float[3] b"
DOUBLING = """body = step (int64 i, bool c, float[2] v) => (bool more, float[2] next, float[2] row) {
    next = Add(v, v)  row = Neg(next)  total = ReduceSum <keepdims=0> (next)  more = Less(total, twenty) }"""
COUNTING = """body = step (int64 i, bool c, float[2] v) => (bool more, float[2] next) {
    next = Add(v, v)  more = Less(i, three) }"""
ENDLESS = (
    "body = step (int64 i, bool c, float[2] v) => (bool more, float[2] next) { next = Add(v, v)  more = Identity(c) }"
)
CONSTANTS = {
    "one": np.float32(1),
    "two": np.float32(2),
    "twenty": np.float32(20),
    "three": 3,
    "first": [0],
    "nine": 9,
    "yes": True,
    "last": -1,
    "ends": [-1, 0, -2],
    "corner": [[-1, 2], [0, -1]],
    "eights": [8, 8],
    "levels": np.float32([2, 5]),
    "scales": np.float32([0.5, 0.25, 0.1]),
    "zeros": np.int8([0, 0, 0]),
    "low": np.int8(-2),
    "high": np.int8(3),
    "overhang": [0, -6, 0, 4],
}
MENDED = [
    ("drop-empty-inputs", "float[n,3] x", 'y = Gemm <transB=1> (x, x, "")'),
    ("state-defaults", IMAGE, "y = Selu(x)"),
    ("state-defaults", "float[n,3] x", "q = QuantizeLinear(x, scales, zeros)  y = DequantizeLinear(q, scales, zeros)"),
    ("asymmetric-quantization", "float[n,3] x", "q = QuantizeLinear(x, two)  y = DequantizeLinear(q, two)"),
    (
        "clip-before-quantizing",
        "float[n,3] x",
        "q = QuantizeLinear(x, scales, zeros)  c = Clip(q, low, high)  y = DequantizeLinear(c, scales, zeros)",
    ),
    ("vector-matmul", "float[4] x, float[n,4,5] m", "y = MatMul(x, m)"),
    ("crossed-clip", IMAGE, "y = Clip(x, two, one)"),
    ("reduce-no-axes", IMAGE, "y = ReduceSumSquare <noop_with_empty_axes=1> (x)"),
    ("global-lp-pool", IMAGE, "y = GlobalLpPool <p=3> (x)"),
    ("lp-pool", "float[n,2,7] x", "y = LpPool <kernel_shape=[2]> (x)"),
    ("lp-pool", IMAGE, "y = LpPool <kernel_shape=[2,2], strides=[2,2], ceil_mode=1> (x)"),
    ("local-response-norm", IMAGE, "y = LRN <size=17, alpha=0.5> (x)"),
    ("batch-statistics", f"{IMAGE}, float[4] s", "y, m, v = BatchNormalization <training_mode=1> (x, s, s, s, s)"),
    ("negative-indices", IMAGE, "y = Gather(x, last)"),
    ("negative-indices", IMAGE, "y = Gather(x, ends)"),
    ("negative-indices", IMAGE, "y = GatherND(x, corner)"),
    ("one-hot", "float[n] x", "depth = Size(x)  y = OneHot <axis=0> (ends, depth, levels)"),
    ("state-squeezed-axes", "float[n,1,3] x", "y = Squeeze(x)"),
    ("crop-before-padding", "float[n,4] x", "y = Pad(x, overhang, two)"),
    ("resize-sizes", IMAGE, 'y = Resize <axes=[2,3]> (x, "", "", eights)'),
    ("dynamic-kernel", "float[n,1,3,3,3,3] x, float[2,1,2,2,2,2] w", "y = Conv(x, w)"),
    ("deconvolution-padding", DECONVOLUTION, "y = ConvTranspose <strides=[2,2], output_shape=[10,8]> (x, w)"),
    ("deconvolution-padding", DECONVOLUTION, "y = ConvTranspose <strides=[2,2], output_padding=[1,1]> (x, w, b)"),
    (
        "deconvolution-padding",
        DECONVOLUTION,
        'y = ConvTranspose <strides=[2,2], auto_pad="VALID", output_padding=[1,0]> (x, w)',
    ),
    (
        "deconvolution-padding",
        DECONVOLUTION,
        'y = ConvTranspose <strides=[2,2], auto_pad="SAME_UPPER", output_shape=[10,10]> (x, w)',
    ),
    (
        "pairwise-einsum",
        "float[n,2,2,2,2] x, float[2,2,2,2,2] w, float[2,2] v",
        'y = Einsum <equation="abcde,efghi,ij->abfj"> (x, w, v)',
    ),
    ("count-turns", "float[2] x", f"start = Abs(x)  end, y = Loop(nine, yes, start) <{DOUBLING}>"),
    ("count-turns", "float[2] x", f'y = Loop("", yes, x) <{COUNTING}>'),
    ("count-turns", "float[2] x", f'y = Loop(three, "", x) <{ENDLESS}>'),
    (
        "scan-axes",
        "float[2,n] x, float[2] start",
        """end, y = Scan <num_scan_inputs=1, scan_input_axes=[-1], body = b (float[2] sum, float[2] v)
            => (float[2] next, float[2] row) { next = Add(sum, v)  row = Neg(next) }> (start, x)""",
    ),
]


@pytest.mark.parametrize(("name", "inputs", "steps"), MENDED, ids=[case[0] for case in MENDED])
def test_a_rule_mends_it_and_tensorrt_builds_the_result(name, inputs, steps):
    dims = N if "n" in inputs.replace("int", "") else None
    assert fixed(f"g ({inputs}) => (float[] y) {{ {steps} }}", dims, constants=CONSTANTS, build=True).fired[name]


@pytest.mark.parametrize(
    ("inputs", "steps"),
    [
        ("float[3,n] x", "y = Gather(x, last)"),
        (IMAGE, "y = LRN <size=3> (x)"),
        (IMAGE, "y = Clip(x, one, two)"),
        ("float[4] x, float[4,n] m", "y = MatMul(x, m)"),
        ("float[n,2,2,2,2] x", "y = Hardmax <axis=1> (x)"),
    ],
)
def test_its_neighbour_is_left_alone(inputs, steps):
    assert not fixed(f"g ({inputs}) => (float[] y) {{ {steps} }}", N, constants=CONSTANTS).fired


def test_an_unsigned_quantisation_is_mended_for_tensorrt_rtx_too():
    text = "g (float[n,3] x) => (float[] y) { q = QuantizeLinear(x, two)  y = DequantizeLinear(q, two) }"
    assert "QuantizeLinear" not in fixed(text, N, constants=CONSTANTS, target="tensorrt-rtx").ops


def test_a_recurrent_layer_with_the_batch_first():
    torch.manual_seed(0)
    layer = torch.nn.RNN(3, 4, bias=False, batch_first=True).requires_grad_(False)
    weights = {"w": layer.weight_ih_l0[None].numpy(), "r": layer.weight_hh_l0[None].numpy()}
    text = "g (float[2,n,3] x) => (float[] y, float[] h) { y, h = RNN <layout=1> (x, w, r) }"
    expected = by_torch(lambda x: (layer(x)[0][:, :, None], layer(x)[1].transpose(0, 1)))
    assert fixed(text, N, constants=weights, expected=expected).fired["time-first"]


@pytest.mark.parametrize("step", ["Celu(x)", "MeanVarianceNormalization(x)", "ReduceL2(x)"])
def test_a_half_model_builds_with_operators_that_need_fp32(step):
    text = f"g (float16[n,4,5,5] x) => (float16[] y) {{ y = {step} }}"
    exact = fixed(text.replace("float16", "float"), N)
    expected = lambda feed: [exact.run({"x": feed["x"].astype(np.float32)})[0].astype(np.float16)]  # noqa: E731
    assert fixed(text, N, expected=expected, opset=28 if "Celu" in step else 20, build=True).fired["widen-half"]


def test_branches_that_differ_in_a_size_from_the_data():
    text = """g (float[n] x) => (float[] y) {
        positive = Greater(x, zero)  some = Compress(x, positive)  mean = ReduceMean <keepdims=0> (x)
        c = Greater(mean, zero)
        y = If(c) <then_branch = t () => (float[] a) { a = Neg(some) },
                   else_branch = e () => (float[] b) { b = Neg(x) }> }"""
    assert fixed(text, N, constants={"zero": np.float32(0)}, build=True).fired["equal-branch-shapes"]


@pytest.mark.parametrize("step", ["ReduceMean(rows, first)", "Gather(rows, last)"])
def test_a_loop_is_cut_once_though_its_slice_is_merged_into_a_reader(step):
    text = f"""g (float[2] x) => (float[] y) {{
        start = Exp(x)  end, rows = Loop(nine, yes, start) <{DOUBLING}>  y = {step} }}"""
    fired = fixed(text, constants=CONSTANTS, build=True).fired
    assert fired["count-turns"] == fired["fixed-size"] == 1


def test_an_int32_index_of_which_nothing_is_known_is_left_alone():
    text = "g (float[n,2] x, float[3] place) => (float[] y) { i = Cast <to=6> (place)  y = Gather(x, i) }"
    assert not fixed(text, N, ranges={"place": (0, 1)}).fired


def test_a_long_sort_gets_no_test_for_negative_indices_in_its_loop():
    text = "g (float[n] x) => (float[] y, int64[] i) { count = Shape(x)  y, i = TopK(x, count) }"
    result = fixed(text, {"n": (1, 9, 4000)}, probes=0)
    assert result.ops["Loop"] and not result.fired["negative-indices"]


def test_a_squeeze_of_selected_indices_converts_as_it_did_in_the_release():
    text = """g (float[n] x) => (float y) {
        large = Greater(x, one)  found = NonZero(large)  rows = Transpose(found)  i = Squeeze(rows)
        picked = Gather(x, i)  y = ReduceSum <keepdims=0> (picked) }"""
    feeds = [{"x": np.float32(x)} for x in ([0, 0], [0, 3], [2, 3])]
    assert fixed(text, N, constants=CONSTANTS, feeds=feeds, build=True).fired["state-squeezed-axes"]


@pytest.mark.parametrize("steps", ["y = Squeeze(x)", "s = Squeeze(x)  y = Relu(s)"])
def test_a_squeeze_that_changes_the_rank_of_an_output_is_refused_at_its_line(steps):
    with pytest.raises((ConversionError, AssertionError), match=r"(?s)net.py:1: .*state-squeezed-axes"):
        fixed(f"g (float[n,1,3] x) => (float[] y) {{ {steps} }}", {"n": (1, 2, 3)})


def test_a_loop_that_stacks_without_a_limit_is_refused_at_its_line():
    text = f'g (float[2] x) => (float[] y) {{ start = Exp(x)  end, y = Loop("", yes, start) <{DOUBLING}> }}'
    with pytest.raises(ConversionError, match=r"net.py:2: .*Loop that can stop early"):
        fixed(text, constants=CONSTANTS)


@pytest.mark.skipif(not onnx.defs.has("SwiGLU"), reason="this ONNX does not have the operator")
def test_an_operator_newer_than_the_parser_is_replaced_by_its_definition():
    text = "g (float[n,4] a, float[n,4] b) => (float[] y) { y = SwiGLU(a, b) }"
    expected = by_torch(lambda a, b: torch.nn.functional.silu(a) * b)
    opset = onnx.defs.get_schema("SwiGLU").since_version
    assert fixed(text, N, expected=expected, opset=opset).fired["expand-definition"]
