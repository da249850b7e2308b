import operator

import numpy as np
import pytest
import torch

from pth2trt.pipeline.errors import ConversionError
from support.graphs import fixed
from support.onnx_text import by_torch

N = {"n": (1, 5, 40)}
BITWISE = {"BitwiseAnd": operator.and_, "BitwiseOr": operator.or_, "BitwiseXor": operator.xor}


def extremes(dtype):
    """Every pair of awkward values, and random ones over the whole type."""
    limits = np.iinfo(dtype)
    awkward = np.array([limits.min, limits.max, 0, 1, 127, limits.max - 1], dtype)
    rng = np.random.default_rng(0)
    noise = [rng.integers(limits.min, limits.max, 40, dtype, endpoint=True) for _ in "ab"]
    return [{"a": awkward.repeat(6), "b": np.tile(awkward, 6)}, dict(zip("ab", noise, strict=True))]


@pytest.mark.parametrize("dtype", ["int64", "int32", "int8", "uint8"])
@pytest.mark.parametrize("name", BITWISE)
def test_bitwise_operators_are_exact(name, dtype):
    text = f"g ({dtype}[n] a, {dtype}[n] b) => ({dtype}[n] y) {{ c = BitwiseNot(a)  y = {name}(c, b) }}"
    expected = by_torch(lambda a, b: BITWISE[name](~a, b))
    assert (
        fixed(text, N, expected=expected, feeds=extremes(dtype), build=(name, dtype) == ("BitwiseXor", "int64")).fired[
            "bitwise"
        ]
        == 2
    )


@pytest.mark.parametrize(
    ("mask", "by_table"), [(63, 0), (0xF0, 0), (-8, 0), (-1, 0), (0, 1), (0b101, 1), (2**63 - 1, 1)]
)
def test_a_mask_of_consecutive_bits_needs_no_table(mask, by_table):
    steps = " ".join(f"y{index} = {name}(m, a)" for index, name in enumerate(BITWISE))
    text = f"g (int64[n] a, int64[n] b) => (int64[n] y0, int64[n] y1, int64[n] y2) {{ {steps} }}"
    expected = by_torch(lambda a, b: [function(a, mask) for function in BITWISE.values()])
    result = fixed(text, N, constants={"m": np.int64(mask)}, expected=expected, feeds=extremes("int64"))
    assert ("Gather" in result.ops) == by_table


@pytest.mark.parametrize("bits", [8, 32, 64])
@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_shifts_through_unsigned_types(bits, direction):
    unsigned, signed = {8: (2, 3), 32: (12, 6), 64: (13, 7)}[bits]
    text = f"""g (int{bits}[n] a, int{bits}[n] b) => (int{bits}[n] y) <int{bits} width = {{{bits}}}> {{
        u = Cast <to={unsigned}> (a)
        m = Mod(b, width)
        k = Cast <to={unsigned}> (m)
        s = BitShift <direction="{direction}"> (u, k)
        y = Cast <to={signed}> (s) }}"""

    def shift(feed):
        a, count = feed["a"].view(f"uint{bits}"), (feed["b"] % bits).astype(f"uint{bits}")
        return [(a << count if direction == "LEFT" else a >> count).view(f"int{bits}")]

    assert fixed(text, N, expected=shift, feeds=extremes(f"int{bits}"), build=bits == 64).fired["bit-shift"]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_narrow_arithmetic_wraps_as_in_pytorch(dtype):
    text = f"""g ({dtype}[n] a, {dtype}[n] b) => ({dtype}[n] y, bool[n] z, float[n] f) {{
        s = Add(a, b)  d = Sub(a, b)  p = Mul(s, d)  y = Max(p, a)  z = Less(s, d)  f = Cast <to=1> (p) }}"""

    def compute(a, b):
        product = (a + b) * (a - b)
        return torch.maximum(product, a), a + b < a - b, product.float()

    fixed(text, N, expected=by_torch(compute), feeds=extremes(dtype), build=True)


def test_int16_inside_a_graph_wraps():
    text = "g (int64[n] a, int64[n] b) => (float[n] y) { s = Cast <to=5> (a)  p = Mul(s, s)  y = Cast <to=1> (p) }"
    expected = by_torch(lambda a, b: (a.short() * a.short()).float())
    fixed(text, N, expected=expected, feeds=extremes("int64"), build=True)


def test_moving_uint8_about_needs_no_wrapping():
    text = "g (uint8[n,3] a) => (float[3,n] y) { t = Transpose(a)  y = Cast <to=1> (t) }"
    assert "Mod" not in fixed(text, N, ranges={"a": (0, 255)}, build=True).ops
    assert not fixed("g (uint8[n,3] a) => (float[n,3] y) { y = Cast <to=1> (a) }", N).fired


def test_uint8_leaves_a_branch_and_a_loop():
    text = """g (uint8[n] a, bool c) => (uint8[n] y) <int64 turns = {3}> {
        i = If(c) <then_branch = t () => (uint8[n] u) { u = Add(a, a) },
                   else_branch = e () => (uint8[n] v) { v = Mul(a, a) }>
        y = Loop(turns, "", i) <body = b (int64 k, bool go, uint8[n] s) => (bool on, uint8[n] o) {
            on = Identity(go)  o = Add(s, a) }> }"""
    expected = by_torch(lambda a, c: (a + a if c else a * a) + a + a + a)
    fixed(text, N, ranges={"a": (0, 255)}, expected=expected, build=True)


def test_an_int16_input_is_refused_with_advice():
    with pytest.raises(ConversionError, match="declare this input as int32"):
        fixed("g (int16[n] a) => (float[n] y) { y = Cast <to=1> (a) }", N)


@pytest.mark.parametrize("exponent", [0, 1, 2, 7, 13])
def test_constant_integer_powers_are_exact(exponent):
    text = "g (int64[n] a) => (int64[n] y) { y = Pow(a, e) }"
    expected = by_torch(lambda a: a**exponent)
    assert "Pow" not in fixed(text, N, constants={"e": exponent}, ranges={"a": (-25, 25)}, expected=expected).ops


def test_computed_integer_powers():
    text = "g (int64[n] a, int64[n] b, float[n] x) => (int64[n] y, float[n] z) { y = Pow(a, b)  z = Pow(x, b) }"
    ranges = {"a": (-3, 3), "b": (-2, 30), "x": (0.9, 1.1)}
    expected = by_torch(lambda a, b, x: (a**b, x**b))
    assert fixed(text, N, ranges=ranges, expected=expected, build=True).fired["integer-pow"] == 2
    small = ranges | {"a": (1, 3), "b": (0, 5)}
    assert not fixed(text, N, ranges=small, target="tensorrt-rtx").fired


@pytest.mark.parametrize("shapes", [("n,3", "3,4"), ("2,n,3", "3"), ("3", "2,3,n"), ("2,1,n,3", "4,3,2"), ("n", "n")])
def test_integer_matmul(shapes):
    text = f"g (int64[{shapes[0]}] a, int64[{shapes[1]}] b) => (int64[] y) {{ y = MatMul(a, b) }}"
    ranges = dict.fromkeys("ab", (-(10**6), 10**6))
    fixed(text, N, ranges=ranges, expected=by_torch(torch.matmul), build=shapes[0] == "n,3")


def test_reductions_of_booleans_and_relu_of_integers():
    text = "g (bool[n,3] a, int32[n] b) => (bool[] y, int32[n] z) { y = ReduceMax(a, axes)  z = Relu(b) }"
    expected = by_torch(lambda a, b: (a.any(1, keepdim=True), b.relu()))
    result = fixed(text, N, constants={"axes": [1]}, ranges={"b": (-5, 5)}, expected=expected, build=True)
    assert result.fired["operand-types"] == 2
