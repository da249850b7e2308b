import numpy as np
import pytest
import torch

from pth2trt.pipeline.errors import ConversionError
from support.graphs import fixed
from support.unordered import run_unordered

DIMS = {"n": (0, 5, 23)}


@pytest.mark.parametrize(
    ("dtype", "shape"), [("bool", "n"), ("float", "3,n"), ("int64", "2,n,3,2"), ("bool", "7"), ("float", "10,10")]
)
def test_nonzero(dtype, shape):
    graph = f"g ({dtype}[{shape}] x) => (int64[?,?] y) {{ y = NonZero (x) }}"
    sizes = [5 if size == "n" else int(size) for size in shape.split(",")]
    feeds = [{"x": np.full(sizes, fill, "float32" if dtype == "float" else dtype)} for fill in (0, 1)]

    def expected(feed):
        return [torch.tensor(feed["x"]).nonzero().T]

    result = fixed(graph, DIMS if "n" in shape else None, expected=expected, feeds=feeds, build=True)
    assert result.fired["nonzero"] == 1
    feed = {"x": np.random.default_rng(0).integers(0, 2, sizes).astype(feeds[0]["x"].dtype)}
    np.testing.assert_array_equal(run_unordered(result.model, feed)[0], expected(feed)[0])


def test_classic_tensorrt_keeps_its_own_nonzero():
    assert fixed("g (bool[n] x) => (int64[1,?] y) { y = NonZero (x) }", DIMS, target="tensorrt").ops["NonZero"] == 1


@pytest.mark.parametrize(
    ("option", "mask", "shape"), [("<axis = -2>", "n", "2,?,3"), ("<axis = 2>", "2", "2,n,?"), ("", "n", "?")]
)
def test_compress(option, mask, shape):
    graph = f"g (float[2,n,3] x, bool[{mask}] m) => (float[{shape}] y) {{ y = Compress {option} (x, m) }}"
    assert fixed(graph, {"n": (1, 5, 23)}, build=True).fired["compress"] == 1


def unique_graph(dtype, shape, options, result):
    outputs = f"{dtype}[{result}] y, int64[?] first, int64[?] inverse, int64[?] counts"
    return f"g ({dtype}[{shape}] x) => ({outputs}) {{ y, first, inverse, counts = Unique {options} (x) }}"


@pytest.mark.parametrize(
    ("dtype", "shape", "options", "result"),
    [
        ("int64", "2,n", "", "?"),
        ("float", "n", "<sorted = 0>", "?"),
        ("int64", "n,3", "<axis = 0>", "?,3"),
        ("int64", "2,n,3", "<axis = -2>", "2,?,3"),
    ],
)
def test_unique(dtype, shape, options, result):
    graph = unique_graph(dtype, shape, options, result)
    feeds = [{"x": np.float32([3, 1, 3, 2, 1, 3])}] if dtype == "float" else []
    assert fixed(graph, {"n": (1, 9, 90)}, ranges={"x": (-1, 1)}, feeds=feeds, build=True).fired["unique"] == 1


def test_unique_of_none_and_of_thousands_matches_pytorch():
    def expected(feed):
        values, inverse, counts = torch.tensor(feed["x"]).unique(return_inverse=True, return_counts=True)
        return values, np.unique(feed["x"], return_index=True)[1], inverse, counts

    graph = unique_graph("int64", "n", "", "?")
    fixed(graph, {"n": (0, 9, 5000)}, ranges={"x": (-300, 300)}, expected=expected, probes=2, build=True)


@pytest.mark.parametrize("dtype", ["int64", "float"])
def test_a_size_from_a_small_input_is_not_a_shape_input(dtype):
    graph = f"""g ({dtype}[7] x) => (int64[?] y) <int64 zero = {{0}}, int64 one = {{1}}> {{
        whole = Cast <to = 7> (x)
        total = ReduceSum <keepdims = 0> (whole)
        y = Range (zero, total, one)
    }}"""
    assert fixed(graph, ranges={"x": (0, 4)}, build=True).fired["size-from-data"] == 1


def test_a_size_from_a_shape_is_left_alone():
    graph = "g (float[n] x) => (int64[n] y) <int64 a = {0}, int64 b = {1}> { s = Size (x) y = Range (a, s, b) }"
    assert not fixed(graph, DIMS).ops["CumSum"]


def test_a_selection_that_leaves_an_if():
    graph = """g (float[n] x, bool[n] m, bool c) => (float[?] y) {
        y = If (c) <then_branch = a () => (float[?] v) { v = Compress (x, m) },
                    else_branch = b () => (float[n] w) { w = Neg (x) }>
    }"""
    assert fixed(graph, DIMS, build=True).fired["open-if"] == 1


def test_an_if_inside_an_if():
    graph = """g (float[n] x, bool c, bool d) => (float[n] y) {
        y = If (c) <else_branch = a () => (float[n] w) { w = Neg (x) }, then_branch = b () => (float[n] v) {
            v = If (d) <then_branch = e () => (float[n] p) { p = Exp (x) },
                        else_branch = f () => (float[n] q) { q = Abs (x) }>
        }>
    }"""
    assert fixed(graph, DIMS, build=True, disable=["if-to-where"]).fired["open-if"] == 1
    assert not fixed(graph, DIMS, target="tensorrt").fired["open-if"]


def in_loop(body):
    return f"""g (float[n] x) => (float[n] y) <int64 trips = {{40}}, float zero = {{0}}, bool yes = {{1}}> {{
        y = Loop (trips, "", x) <body = b (int64 i, bool c, float[n] a) => (bool more, float[n] next) {{
            more = Identity (yes)
            m = Greater (a, zero)
            picked = Compress (a, m)
            {body}
            next = Sub (a, total)
        }}>
    }}"""


def test_a_selection_that_stays_inside_a_loop():
    assert fixed(in_loop("total = ReduceSum (picked)"), {"n": (1, 5, 9)}, build=True).fired["fixed-size"] == 1


def test_one_that_a_loop_cannot_lose_is_refused_at_its_line():
    body = 'e = Einsum <equation = "i,j->ij"> (picked, picked) t = Trilu (e) total = ReduceSum <keepdims = 0> (t)'
    with pytest.raises(ConversionError, match=r"(?s)net\.py:4.*inside a Loop"):
        fixed(in_loop(body), {"n": (1, 5, 9)})


@pytest.mark.parametrize(
    ("start", "limit", "step"), [(0, "Cast <to = 1> (length)", 1), (-0.5, "Mul (real_length, scale)", 2)]
)
def test_a_range_of_floats_over_a_size_from_the_data_builds(start, limit, step):
    graph = f"""g (float[n,1] x) => (float[?,?] y) {{
        total = ReduceSum <keepdims = 0> (x)
        count = Cast <to = 7> (total)
        frames = Range (zero, count, one)
        length = Size (frames)
        real_length = Cast <to = 1> (length)
        limit = {limit}
        times = Range (start, limit, step)
        late = Sub (times, x)
        y = Pad (late, pads)
    }}"""
    floats = {"start": start, "step": step, "scale": 1.5}
    constants = {"zero": 0, "one": 1, "pads": [1, 0, 0, 0]} | {name: np.float32(x) for name, x in floats.items()}
    options = {"constants": constants, "ranges": {"x": (1, 4)}, "build": True}
    assert fixed(graph, {"n": (1, 5, 23)}, **options).fired["integer-range"] == 1
    with pytest.raises(ConversionError, match="cannot build"):
        fixed(graph, {"n": (1, 5, 23)}, **options, disable=["integer-range"])


def test_a_slice_of_a_fixed_length_at_a_place_from_the_data_is_a_gather():
    graph = """g (float[n] x, int64[1] place) => (float[3] y) <int64[1] zero = {0}, int64[1] three = {3}> {
        low = Max (place, zero)
        start = Min (low, three)
        end = Add (start, three)
        y = Slice (x, start, end)
    }"""
    result = fixed(graph, {"n": (6, 8, 20)}, ranges={"place": (-2, 9)}, build=True)
    assert result.fired["moving-slice"] and not result.ops["Slice"]
