import math
import operator
import random

import numpy as np
import pytest

from pth2trt.pipeline.config.profile import Dim, Profile, TensorSpec
from pth2trt.pipeline.graph.prover import Prover
from pth2trt.pipeline.graph.sizes import Symbol, evaluate, follows_profile, grid_of
from support.analysis import analysed, assert_sound
from support.graphs import parse, profile_of

DIMS = {"n": (1, 2, 3), "h": (5, 9, 23), "w": (8, 16, 40, 4)}
END = np.iinfo(np.int64).max
CONSTANTS = {
    **{f"i{number}".replace("-", "_"): np.int64(number) for number in range(-3, 8)},
    **{f"v{number}".replace("-", "_"): np.array([number]) for number in range(-9, 13)},
    "end": np.array([END]),
    "begin": np.array([-END]),
    "kernel": np.ones((4, 4, 3, 3), np.float32),
    "zero": np.float32(0),
    "ratio": np.float32(0.7),
    "scales": np.float32([1, 1, 0.7, 2.5]),
}


def graph(nodes):
    text = f"g (float[n,4,h,w] x) => (float[] y) {{ s = Shape(x) H = Gather(s, i2) W = Gather(s, i3) {nodes} }}"
    model = parse(text, constants=CONSTANTS)
    return model, profile_of(model, DIMS)


@pytest.mark.parametrize("seed", range(40))
def test_random_expressions_have_their_true_values_and_bounds(seed):
    generator, region = random.Random(seed), Prover()
    symbols = [Symbol("a", (1, 17), in_profile=True), Symbol("b", (0, 9), in_profile=True)]
    grid = grid_of(symbols)
    pool = [(symbol.size, grid[symbol]) for symbol in symbols] + [(n, np.int64(n)) for n in (-3, 2, 5)]
    plain = [(function, function) for function in (operator.add, operator.sub, operator.mul)]
    dividing = [(function, function) for function in (operator.floordiv, operator.mod)]
    choosing = [(region.minimum, np.minimum), (region.maximum, np.maximum), (region.is_less, np.less)]
    for _ in range(12):
        (a, a_table), (b, b_table) = generator.choice(pool), generator.choice(pool)
        symbolic, numeric = generator.choice(plain + choosing + (dividing if np.all(b_table) else []))
        size, table = symbolic(a, b), np.asarray(numeric(a_table, b_table), np.int64)
        assert np.all(evaluate(size, grid) == table), size
        assert region.bounds(size) == (table.min(), table.max()), size
        pool.append((size, table))


def test_two_spellings_of_a_size_are_one_expression():
    h = Symbol("h", (7, 500), in_profile=True).size
    assert ((h + 1) // 2 + 1) // 2 == (h - 1) // 4 + 1
    assert h % 8 + h // 8 * 8 == h
    assert (h * h * 6 + h * 6) // (h + 1) == h * 6


def test_bounds_hold_where_the_sizes_are_too_many_to_list():
    b, h, w = (Symbol(name, (1, 4000), in_profile=True).size for name in "bhw")
    region = Prover()
    assert region.at_most(h * w, b * h * w)
    assert not region.at_most(h * w, b * h)
    assert region.at_most(region.unknown(0, b * h * w), b * h * w)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice(x, v_7, v12, v2, v2)",
        "y = Slice(x, v7, begin, v2, v_3)",
        "y = Slice(x, v_9, begin, v2, v_1)",
        "a = Sub(H, i7) b = Unsqueeze(a, v0) y = Slice(x, b, end, v3)",
        "a = Concat<axis=0>(v0, v_1, v2) y = Reshape(x, a)",
        "y = Conv<strides=[2,3], pads=[1,0,2,1], dilations=[2,1]>(x, kernel)",
        'y = Conv<strides=[2,3], auto_pad="SAME_UPPER">(x, kernel)',
        "y = ConvTranspose<strides=[2,3], pads=[1,0,2,1], output_padding=[1,0]>(x, kernel)",
        "y = MaxPool<kernel_shape=[3,2], strides=[2,3], pads=[1,1,1,1], ceil_mode=1>(x)",
        'y = Resize(x, "", scales)',
        "a = Cast<to=1>(H) b = Mul(a, ratio) c = Ceil(b) d = Cast<to=7>(c) y = Range(i1, d, i2)",
        "a = Sub(i7, H) b = Div(a, i3) c = Mod(a, i3) d = Mod<fmod=1>(a, i3) e = Sum(x) y = Range(b, W, i3)",
        "a, b, y = Split<axis=3, num_outputs=3>(x)",
        'y = Einsum<equation="...ij,...kj->...ik">(x, x)',
        "a = Transpose<perm=[0,1,3,2]>(x) y = MatMul(a, x)",
        "a = Concat<axis=0>(v1, v_2) y = Pad(x, a, zero, v_1)",
        "a = GlobalAveragePool(x) b = LayerNormalization(a, ratio) y = Flatten<axis=-3>(b)",
        "y = Loop(H, , x) <body = b(int64 i, bool c, float[] v) => (bool d, float[] u) { d = Identity(c) u = Neg(v) }>",
        "a = Less(H, i7) y = If(a) <then_branch = t() => (float[] p) { p = Concat<axis=2>(x, x) },"
        " else_branch = e() => (float[] q) { q = Neg(x) }>",
    ],
)
def test_shapes_are_exact(nodes):
    values = assert_sound(*graph(nodes))
    assert all(map(follows_profile, values["y"].shape))


@pytest.mark.parametrize(
    ("nodes", "axis", "bound"),
    [
        ("a = Greater(x, zero) y = NonZero(a)", 1, 3 * 4 * 23 * 40),
        ("a = Greater(x, zero) b = Cast<to=7>(a) c = ReduceSum<keepdims=0>(b) y = Range(i0, c, i1)", 0, 11040),
        ("a = Flatten<axis=0>(x) b = ArgMax<axis=1, keepdims=0>(a) y = Slice(x, v0, b, v2)", 2, 23),
        ("a = Flatten<axis=0>(x) b = ArgMax<axis=1, keepdims=0>(a) k = Mod(b, v4) y, j = TopK(x, k)", 3, 3),
        (
            "y = Loop(i2, , x) <body = b(int64 i, bool c, float[] v) => (bool d, float[] u)"
            " { d = Identity(c) u = Concat<axis=2>(v, v) }>",
            2,
            math.inf,
        ),
    ],
)
def test_sizes_that_the_data_decides_have_upper_bounds(nodes, axis, bound):
    size = assert_sound(*graph(nodes))["y"].shape[axis]
    assert not follows_profile(size)
    assert Prover().bounds(size)[1] == bound


def test_a_condition_restricts_the_bounds():
    h, w = (Symbol(name, (5, 23), in_profile=True).size for name in "hw")
    region = Prover(Prover().is_less(w + 10, h))
    assert (region.bounds(h), region.bounds(w)) == ((16, 23), (5, 12))


def test_inputs_may_be_expressions_and_stale_value_info_is_ignored():
    model = parse(
        "g (float[a] x, float[b] z) => (float[7] y) <float[3] c> { c = Tile(z, v8) y = Sub(c, x) }", 20, CONSTANTS
    )
    profile = Profile((TensorSpec("x", ("h",)), TensorSpec("z", ("h/8",))), {"h": Dim(16, 32, 64, 8)})
    main = analysed(model, profile)
    assert main.nodes[0].outputs[0].shape == main.outputs[0].shape == main.inputs[0].shape


def test_arithmetic_that_would_swell_is_given_up():
    steps = " ".join(f"a{i} = Mul(k{i}, k{i}) b{i} = Add(a{i}, W) k{i + 1} = Mod(b{i}, H)" for i in range(60))
    values = assert_sound(*graph(f"k0 = Add(H, W) {steps} y = Range(i0, k60, i1)"), probes=2)
    assert Prover().bounds(values["y"].shape[0])[1] == 22
