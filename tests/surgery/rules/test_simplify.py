"""Folding and simplification. `fixed` compares every result with the original over sizes."""

import numpy as np
import pytest

from support.graphs import fixed

DIMS = {"n": (1, 2, 5), "h": (8, 16, 64, 8)}
RANDOM = np.random.default_rng(0)
CONSTANTS = {
    **{f"v{number}".replace("-", "_"): [number] for number in range(-2, 9)},
    "zero": np.float32(0),
    "one": np.float32(1),
    "ratio": np.float32(1.5),
    "end": [1 << 62],
}


def simplified(nodes, output="float[] y", constants=None, **options):
    text = f"g (float[n,4,h] x) => ({output}) {{ {nodes} }}"
    return fixed(text, DIMS, constants=CONSTANTS | (constants or {}), **options)


def weights(*shape):
    return RANDOM.uniform(0.5, 1.5, shape).astype(np.float32)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Cast<to=1>(x)",
        "b = Cast<to=11>(x) a = Cast<to=1>(b)",
        "s = Shape(x) a = Expand(x, s)",
        "b = Flatten(x) s = Shape(b) c = Unsqueeze(b, v0) t = Shape(x) a = Reshape(c, t)",
        "b = Transpose<perm=[1,2,0]>(x) a = Transpose<perm=[2,0,1]>(b)",
        "a = Slice(x, v0, v5, v0)",
        "b = Mul(one, x) c = Add(b, zero) a = Dropout(c)",
        "b = Slice(x, v5, end, v0) a = Concat<axis=0>(b, x)",
        "b = Neg(x) c = Concat<axis=1>(b, x) a = Slice(c, v4, end, v1)",
        "s = Shape<start=2>(x) m = Mod(s, v8) p = Concat<axis=0>(v0, m) a = Pad(x, p, zero, v2)",
    ],
)
def test_what_changes_nothing_is_removed(nodes):
    assert simplified(f"{nodes} y = Relu(a)").ops == {"Relu": 1}


@pytest.mark.parametrize(
    ("nodes", "kept"),
    [
        ("b = Cast<to=10>(x) y = Cast<to=1>(b)", "Cast"),
        ("y = Slice(x, v0, v4, v0)", "Slice"),
        ("y = Slice(x, v_1, v_2, v0, v_1)", "Slice"),
        ("b = Slice(x, v0, v1, v1) s = Shape(x) z = Expand(zero, s) y = Add(b, z)", "Add"),
        ("y = Sub(zero, x)", "Sub"),
        ("p = Concat<axis=0>(v1, v_1) y = Pad(x, p, zero, v2)", "Pad"),
    ],
)
def test_near_misses_are_kept(nodes, kept):
    assert simplified(nodes).ops[kept]


def test_a_zero_in_a_reshape_still_copies_from_the_right_tensor():
    simplified("a = Unsqueeze(x, v0) s = Concat<axis=0>(v0, v0, v_1) y = Reshape(a, s)")


def test_the_traps_of_graph_surgeons_own_folding():
    nodes = """s = Shape<start=1, end=2>(x) f = Cast<to=1>(s) k = Constant<value_float=1.5>() m = Mul(f, k)
        c = Cast<to=7>(m) y = ConstantOfShape(c)"""
    result = simplified(nodes)
    assert set(result.ops) == {"Identity"}
    assert result.run({"x": weights(1, 4, 8)})[0].shape == (6,)


def test_random_operators_are_neither_folded_nor_merged():
    nodes = "a = RandomUniformLike(w) b = RandomUniformLike(w) c = Sub(a, b) d = Less(c, ratio) y = Where(d, x, zero)"
    assert simplified(nodes, constants={"w": weights(4, 1)}).ops["RandomUniformLike"] == 2


def test_folding_may_not_grow_the_weights_without_limit():
    constants = {"row": weights(1, 3000), "column": weights(3000, 1), "shape": [100, 3000]}
    nodes = "a = Mul(row, column) b = Expand(row, shape) c = Concat<axis=0>(a, b) m = ReduceMax(x) y = Add(c, m)"
    result = simplified(nodes, constants=constants, probes=0)
    assert result.model.ByteSize() < 40_000


def test_a_long_bias_that_is_an_expand_becomes_a_constant_and_quantised_weights_stay():
    constants = {"q": np.ones((2000, 4, 1), np.int8), "length": [2000]}
    result = simplified("w = DequantizeLinear(q, ratio) b = Expand(one, length) y = Conv(x, w, b)", constants=constants)
    assert result.ops == {"DequantizeLinear": 1, "Conv": 1}


def test_a_tensor_of_which_only_the_shape_is_used_is_not_computed():
    result = simplified("a = Conv<strides=[3]>(x, w) y = Shape(a)", "int64[] y", {"w": weights(2, 4, 2)})
    assert not result.ops["Conv"]


IF = """If(c) <then_branch = t() => (float[] p) { i = Identity(x) p = Neg(i) },
    else_branch = e() => (float[] q) { q = Abs(x) }>"""


@pytest.mark.parametrize(("limit", "left"), [(8, {"Abs"}), (65, {"Neg"}), (20, {"If", "Neg", "Abs", "Shape", "Less"})])
def test_an_if_is_inlined_only_when_the_profile_decides_it(limit, left):
    nodes = f"s = Shape<start=2>(x) c = Less(s, limit) y = {IF}"
    result = simplified(nodes, constants={"limit": [limit]}, disable=["if-to-where"])
    assert set(result.ops) == left


def test_nothing_in_a_branch_is_folded_for_the_sizes_that_take_it():
    """TensorRT works out the shapes of both branches at every size."""
    branches = (
        "then_branch = a() => (float[] u) { u = Slice(x, v0, v8, v2) }, else_branch = b() => (float[] v) { v = Neg(x) }"
    )
    assert simplified(f"s = Shape<start=2>(x) c = Equal(s, v8) y = If(c) <{branches}>").ops["Slice"] == 1


@pytest.mark.parametrize(
    ("dtype", "operand"),
    [
        ("float", np.float64([[1.5], [2], [3]])),
        ("float", np.int64([[2], [3], [4]])),
        ("float", np.array(2.5)),
        ("uint8", np.float32([[123.7], [116.3], [103.5]])),
        ("int64", np.float32(2.5)),
        ("float16", np.float32(0.5)),
        ("int32", np.array(3)),
    ],
)
def test_operands_of_another_type_and_rank_are_promoted_as_in_pytorch(dtype, operand):
    import torch

    def expected(feed):
        return [(torch.tensor(feed["x"]) - torch.tensor(operand)).float().numpy()]

    text = f"g ({dtype}[n,3,2] x) => (float[n,3,2] y) {{ a = Sub(x, c) y = Cast<to=1>(a) }}"
    options = {"constants": {"c": operand}, "ranges": {"x": (0, 200)}, "expected": expected, "build": True}
    assert fixed(text, {"n": (1, 2, 4)}, **options).fired["promote-operands"] == 1


@pytest.mark.parametrize(
    ("convolution", "shape"), [("Conv", (6, 4, 3)), ("Conv<group=2>", (6, 2, 3)), ("ConvTranspose<group=2>", (4, 3, 3))]
)
def test_normalisation_and_scales_fold_into_the_convolution(convolution, shape):
    constants = {"w": weights(*shape), "k": weights(6, 1)} | {name: weights(6) for name in ("g", "o", "m", "v")}
    nodes = (
        f"a = {convolution}(x, w) b = BatchNormalization(a, g, o, m, v) c = Mul(k, b) d = Sub(c, k) y = Div(d, ratio)"
    )
    assert sum(simplified(nodes, constants=constants).ops.values()) == 1


@pytest.mark.parametrize("tail", ["y = Div(k, a)", "y = Sub(k, a)", "b = Mul(a, k) y = Add(a, b)", "y = Mul(a, wide)"])
def test_other_arithmetic_does_not(tail):
    constants = {"w": weights(6, 4, 1), "k": weights(6, 1), "wide": weights(2, 1, 1, 1)}
    assert "fold-into-convolution" not in simplified(f"a = Conv(x, w) {tail}", constants=constants).fired


@pytest.mark.parametrize(
    ("pad", "left"),
    [("Pad(x, p)", 0), ("Pad(x, p, one)", 1), ('Pad<mode="reflect">(x, p)', 1), ("Pad(x, cropping)", 1)],
)
def test_zero_padding_moves_into_the_convolution(pad, left):
    constants = {"w": weights(2, 4, 3), "p": [0, 0, 1, 0, 0, 2], "cropping": [0, 0, -1, 0, 0, 2]}
    ops = simplified(f"a = {pad} y = Conv<pads=[1,0]>(a, w)", constants=constants).ops
    assert ops["Pad"] + ops["Slice"] == left
