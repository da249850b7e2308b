import numpy as np
import pytest
import torch

from support.graphs import fixed
from support.unordered import run_unordered


def sort_graph(dtype, shape, axis, largest):
    return f"""g ({dtype}[{shape}] x) => ({dtype}[{shape}] v, int64[{shape}] i) {{
        k = Shape <start = {axis}, end = {axis + 1}> (x)
        v, i = TopK <axis = {axis}, largest = {largest}> (x, k)
    }}"""


def torch_sort(axis, largest):
    return lambda feed: torch.tensor(feed["x"]).sort(stable=True, dim=axis, descending=bool(largest))


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("longest", [50, 3840, 4500])
def test_ties_nans_and_infinities_sort_as_in_pytorch(longest, largest):
    generator = np.random.default_rng(longest + largest)
    special = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, 2], np.float32)
    feeds = [{"x": generator.choice(special, (2, n))} for n in (0, 1, 2, 3, 31, 32, 33, longest)]
    expected = torch_sort(1, largest)
    graph = sort_graph("float", "2,n", 1, largest)
    result = fixed(graph, {"n": (0, 9, longest)}, expected=expected, feeds=feeds, probes=1, build=bool(largest))
    assert result.fired["stable-sort"] == 1
    for feed in feeds:
        np.testing.assert_array_equal(run_unordered(result.model, feed)[1], expected(feed).indices)


@pytest.mark.parametrize("seed", range(6))
def test_any_axis_and_type(seed):
    generator = np.random.default_rng(seed)
    rank, dtype = generator.integers(1, 5), ["float", "int64", "int32"][seed % 3]
    axis, largest = int(generator.integers(rank)), seed % 2
    shape = ",".join("n" if other == axis else str(generator.integers(1, 4)) for other in range(rank))
    dims, expected = {"n": (1, 7, 60 if seed < 3 else 4000)}, torch_sort(axis, largest)
    result = fixed(sort_graph(dtype, shape, axis, largest), dims, expected=expected, ranges={"x": (-5, 5)}, probes=1)
    assert result.ops["Loop"] == (seed >= 3)


def top_k(k, length, options=""):
    return f"""g (float[2,{length}] x) => (float[2,{k}] v, int64[2,{k}] i) <int64[1] k = {{{k}}}> {{
        v, i = TopK {options} (x, k)
    }}"""


def test_more_than_tensorrt_takes():
    assert fixed(top_k(3841, 5000), build=True).ops["TopK"] == 0


def test_a_part_within_the_limit_is_left_alone():
    result = fixed(top_k(3840, 5000))
    assert not result.fired["stable-sort"] and result.ops["TopK"] == 1


def test_values_alone_need_no_order_of_ties():
    graph = "g (float[9] x) => (float[9] v) <int64[1] k = {9}> { v, i = TopK (x, k) }"
    assert not fixed(graph).fired["stable-sort"]


def test_an_unsorted_result_is_sorted():
    fixed(top_k(4, 9, "<sorted = 0>"), expected=lambda feed: torch.tensor(feed["x"]).topk(4), build=True)


def test_a_long_sort_inside_an_if():
    graph = """g (float[4000] x) => (float[4000] y) <int64[1] k = {4000}, float zero = {0}> {
        total = ReduceSum <keepdims = 0> (x)
        c = Greater (total, zero)
        y = If (c) <then_branch = a () => (float[4000] v) { v, i = TopK (x, k) },
                    else_branch = b () => (float[4000] w) { w = Neg (x) }>
    }"""
    feeds = [{"x": np.linspace(-1, 2, 4000, dtype=np.float32) * sign} for sign in (1, -1)]
    assert fixed(graph, feeds=feeds, build=True).fired["open-if"] == 1
