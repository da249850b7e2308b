import numpy as np
import pytest
import torch

from support.graphs import fixed
from support.unordered import run_unordered

REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def rows_graph(reduction, slots, channels, dtype="float"):
    data = f"{dtype}[{slots},{channels}]"
    return f"""g ({data} x, int64[n,1] i, {dtype}[n,{channels}] u) => ({data} y) {{
        shape = Shape (u)
        index = Expand (i, shape)
        y = ScatterElements <reduction = "{reduction}"> (x, index, u)
    }}"""


def torch_rows(reduction):
    def expected(feed):
        x, index, updates = map(torch.tensor, feed.values())
        return [x.scatter_reduce(0, (index % len(x)).expand_as(updates), updates, REDUCTIONS[reduction])]

    return expected


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(("slots", "most", "loops"), [(5, 30, 0), (300, 2000, 1), (300, 5000, 2)])
def test_the_form_follows_the_size(reduction, slots, most, loops):
    graph, ranges = rows_graph(reduction, slots, 3), {"i": (-slots, slots - 1)}
    expected = torch_rows(reduction)
    result = fixed(graph, {"n": (0, 9, most)}, ranges=ranges, expected=expected, probes=1, build=reduction == "add")
    assert result.fired["scatter-reduce"] == 1 and result.ops["Loop"] == loops


def test_one_slot_does_not_spoil_another():
    generator = np.random.default_rng(0)
    index, updates = generator.integers(0, 600, (3000, 1)), generator.random((3000, 2), np.float32)
    for slot, value in enumerate([1e30, np.inf, np.nan]):
        updates[index[:, 0] == slot] = value
    feed = {"x": np.zeros((600, 2), np.float32), "i": index, "u": updates}
    result = fixed(rows_graph("add", 600, 2), {"n": (1, 9, 3000)}, probes=0)
    np.testing.assert_allclose(run_unordered(result.model, feed)[0], torch_rows("add")(feed)[0], rtol=1e-5)


def test_all_updates_in_one_slot():
    fixed(rows_graph("add", 600, 2, "int64"), {"n": (1, 9, 3000)}, ranges={"i": (7, 7), "u": (-9, 9)}, probes=2)


def test_channels_are_not_sorted():
    """3,000 indices fit a TopK, and 3,000 × 64 would not."""
    assert fixed(rows_graph("max", 50, 64), {"n": (1, 9, 3000)}, probes=0).ops["TopK"] == 2


@pytest.mark.parametrize("seed", range(8))
def test_elements_along_any_axis(seed):
    generator = np.random.default_rng(seed)
    rank, reduction = generator.integers(1, 5), list(REDUCTIONS)[seed % 4]
    axis, shape = int(generator.integers(rank)), generator.integers(2, 5, rank)
    shape[axis] = 400 if seed > 3 else 4
    part = ",".join("n" if other == axis else str(generator.integers(1, size + 1)) for other, size in enumerate(shape))
    whole = ",".join(map(str, shape))
    graph = f"""g (float[{whole}] x, int64[{part}] i, float[{part}] u) => (float[{whole}] y) {{
        y = ScatterElements <axis = {axis - rank}, reduction = "{reduction}"> (x, i, u)
    }}"""

    def expected(feed):
        x, index, updates = map(torch.tensor, feed.values())
        return [x.scatter_reduce(axis, index, updates, REDUCTIONS[reduction])]

    fixed(graph, {"n": (1, 5, 700)}, ranges={"i": (0, int(shape[axis]) - 1)}, expected=expected, probes=1)


@pytest.mark.parametrize("most", [20, 4000])
def test_coordinates(most):
    graph = """g (float[9,9,4] x, int64[2,n,2] i, float[2,n,4] u) => (float[9,9,4] y) {
        y = ScatterND <reduction = "add"> (x, i, u)
    }"""

    def expected(feed):
        x, index, updates = map(torch.tensor, feed.values())
        return [x.index_put(index.unbind(-1), updates, accumulate=True)]

    fixed(graph, {"n": (1, 5, most)}, ranges={"i": (-9, 8)}, expected=expected, probes=1, build=True)


@pytest.mark.parametrize(("updates", "fires"), [(20, 1), (5, 0)])
def test_more_updates_than_places(updates, fires):
    graph = f"""g (float[2,5] x, int64[2,{updates}] i, float[2,{updates}] u) => (float[2,5] y) {{
        y = ScatterElements <axis = -1> (x, i, u)
    }}"""
    assert fixed(graph, ranges={"i": (-5, 4)}, build=True).fired["long-scatter"] == fires


def test_a_plain_scatter_and_the_classic_plugin_are_left_alone():
    assert not fixed(rows_graph("none", 5, 3), {"n": (1, 1, 1)}).fired["scatter-reduce"]
    assert not fixed(rows_graph("add", 5, 3), {"n": (1, 4, 9)}, target="tensorrt").fired["scatter-reduce"]
