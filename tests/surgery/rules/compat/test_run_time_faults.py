"""Graphs that TensorRT-RTX builds, and then runs wrongly or not at all."""

import pytest

from support.graphs import fixed

DIMS = {"n": (2, 4, 20)}


def branching(then, other="b = Neg(x)", output="float[n]"):
    return f"""g (float[n] x, int64[n] i) => ({output} y) <float zero = {{0}}> {{
        mean = ReduceMean <keepdims = 0> (x)
        c = Greater(mean, zero)
        y = If(c) <then_branch = t () => ({output} a) {{ {then} }}, else_branch = e () => ({output} b) {{ {other} }}>
    }}"""


@pytest.mark.parametrize(
    "graph", [branching("a = Tanh(x)"), branching("a = Less(x, mean)", "b = Less(zero, x)", "bool[n]")]
)
def test_an_if_becomes_a_choice_between_results(graph):
    assert not fixed(graph, DIMS, build=True).ops["If"]


@pytest.mark.parametrize(
    ("graph", "target"),
    [
        (branching("a = Gather(x, i)"), "portable"),
        (branching("a = Concat <axis = 0> (x, x)", output="float[?]"), "tensorrt-rtx"),
    ],
    ids=["an index", "another shape"],
)
def test_an_if_that_may_be_needed_stays(graph, target):
    assert fixed(graph, DIMS, target=target).ops["If"] == 1


@pytest.mark.parametrize(("largest", "rewrites"), [(5, 0), (20, 1)])
def test_a_scatter_of_a_dynamic_length_gets_room_for_its_updates(largest, rewrites):
    graph = """g (float[5,2] x, int64[n,2] i) => (float[5,2] y) {
        updates = Cast <to = 1> (i)
        y = ScatterElements <axis = 0> (x, i, updates)
    }"""
    result = fixed(graph, {"n": (2, 4, largest)}, ranges={"i": (0, 4)}, build=True)
    assert result.fired["long-scatter"] == rewrites
