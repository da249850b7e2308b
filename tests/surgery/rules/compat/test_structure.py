import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pth2trt.pipeline.errors import ConversionError
from support.graphs import fixed
from support.onnx_text import by_torch

N = {"n": (4, 7, 12)}
NUMBERS = "<int64 zero = {0}, int64 one = {1}, int64 three = {3}, int64 last = {-1}, int64[1] two = {2}>"


@pytest.mark.parametrize(
    "steps",
    [
        "s = SplitToSequence(x, three)  y = SequenceAt(s, last)",
        "s = SplitToSequence <keepdims=0> (x)  y = SequenceAt(s, one)",
        "h = Shape <end=1> (x)  r = Sub(h, two)  p = Concat <axis=0> (r, two)  s = SplitToSequence(x, p)  y = SequenceAt(s, one)",  # noqa: E501
        "s = SplitToSequence <keepdims=0> (x)  y = ConcatFromSequence <axis=-1, new_axis=1> (s)",
        "s = SplitToSequence <keepdims=0> (x)  y = ConcatFromSequence <axis=0> (s)",
        "s = SplitToSequence <axis=1> (x)  t = SequenceErase(s, zero)  y = ConcatFromSequence <axis=0> (t)",
        "e = SequenceEmpty()  r = Relu(x)  s = SequenceInsert(e, x)  t = SequenceInsert(s, r, zero)  y = ConcatFromSequence <axis=1, new_axis=1> (t)",  # noqa: E501
        "s = SplitToSequence(x, three)  c = SequenceLength(s)  f = Cast <to=1> (c)  y = Mul(x, f)",
    ],
)
def test_no_sequence_is_left(steps):
    result = fixed(f"g (float[n,3] x) => (float[] y) {NUMBERS} {{ {steps} }}", N, build="last" in steps)
    assert not any("Sequence" in operator for operator in result.ops)


def appending_loop(use):
    return f"""g (float[n,3] x) => (float[] y) {NUMBERS} {{
        h = Shape(x)  turns = Gather(h, zero)  start = Gather(x, zero)  e = SequenceEmpty()
        s, total = Loop(turns, "", e, start) <body = b (int64 i, bool go, seq(float[3]) list, float[3] sum)
            => (bool on, seq(float[3]) longer, float[3] next) {{
            on = Identity(go)  row = Gather(x, i)  next = Add(sum, row)  longer = {use} }}>
        y = ConcatFromSequence <axis=1, new_axis=1> (s) }}"""


def test_a_list_that_a_loop_appends_to():
    assert fixed(appending_loop("SequenceInsert(list, next)"), N, build=True).fired["loop-appends"]


def test_a_list_that_a_loop_prepends_to_is_refused():
    with pytest.raises(ConversionError, match="length is not constant"):
        fixed(appending_loop("SequenceInsert(list, next, zero)"), N)


BRANCHES = """g (float[n,3] x, bool c) => (float[] y) {
    y = If(c) <then_branch = t () => (float[] u) { u = Relu(x) },
               else_branch = e () => (float[] v) { v = %s }> }"""


def test_branches_of_different_sizes_are_padded_for_the_oldest_tensorrt():
    text = BRANCHES % "Concat <axis=1> (x, x)"
    feeds = [{"x": np.ones((4, 3), np.float32), "c": np.array(side)} for side in (False, True)]
    assert fixed(text, N, feeds=feeds, build=True).fired["equal-branch-shapes"] == 1
    assert not fixed(text, N, target="tensorrt-rtx").fired["equal-branch-shapes"]


def test_branches_of_different_ranks_are_refused():
    with pytest.raises(ConversionError, match="2 axes and the other 0"):
        fixed(BRANCHES % "ReduceSum <keepdims=0> (x)", N)


@pytest.mark.parametrize(
    ("opset", "inputs", "step", "function"),
    [
        (24, "float[n,3] x", "Swish <alpha=2.0> (x)", lambda x: x * (2 * x).sigmoid()),
        (23, "float[n,3] x, float[3] s", "RMSNormalization(x, s)", lambda x, s: F.rms_norm(x, [3], s, 1e-5)),
        (
            21,
            "float[2,4,n] x, float[4] s",
            "GroupNormalization <num_groups=2> (x, s, s)",
            lambda x, s: F.group_norm(x, 2, s, s),
        ),
        (23, "float[1,2,n,4] x", "Attention(x, x, x)", lambda x: F.scaled_dot_product_attention(x, x, x)),
        (
            24,
            "float[1,4,n,4] q, float[1,2,n,4] k",
            "Attention <is_causal=1> (q, k, k)",
            lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True),
        ),
    ],
)
@pytest.mark.slow
def test_operators_that_the_target_lacks_are_expanded(opset, inputs, step, function):
    text = f"g ({inputs}) => (float[] y) {{ y = {step} }}"
    assert fixed(text, N, opset=opset, expected=by_torch(function), build=True).fired["expand-definition"]


def test_rotary_embedding_and_layer_statistics_are_expanded():
    rotary = "g (float[1,2,n,4] x, float[1,n,2] c, float[1,n,2] s) => (float[] y) { y = RotaryEmbedding(x, c, s) }"
    assert "RotaryEmbedding" not in fixed(rotary, N, opset=23).ops
    assert "RotaryEmbedding" in fixed(rotary, N, opset=23, target="tensorrt-rtx").ops
    norm = "g (float[n,3] x, float[3] s) => (float[] y, float[] m) { y, m = LayerNormalization(x, s) }"
    expected = by_torch(lambda x, s: (F.layer_norm(x, [3], s), torch.mean(x, 1, keepdim=True)))
    assert fixed(norm, N, expected=expected).fired["expand-definition"]
