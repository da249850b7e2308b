"""Forms that classic TensorRT is reported to merge or fuse wrongly."""

import pytest

from support.graphs import fixed

DIMS = {"n": (0, 2, 4), "w": (1, 5, 9)}


def sums_of(body, source="float", outputs="a, b"):
    results = ", ".join(f"float[n,3,w] {name}" for name in outputs.split(", "))
    axes = "int64 one = {1}, int64 two = {2}, int64 last = {-1}"
    return f"g ({source}[n,3,w] x) => ({results}) <{axes}> {{ {body} }}"


def summed_tensors(result):
    return [node.input[0] for node in result.model.graph.node if node.op_type == "CumSum"]


@pytest.mark.parametrize("target", ["portable", "tensorrt"])
@pytest.mark.parametrize(
    "graph",
    [
        sums_of("p = Cast<to=1>(x) q = Cast<to=1>(x) a = CumSum(p, one) b = CumSum(q, two)", "bool"),
        sums_of("a = CumSum<reverse=1>(x, two) b = CumSum(x, last)"),
        sums_of(
            "a = CumSum<exclusive=1>(x, two) b = CumSum<exclusive=1, reverse=1>(x, two) c = CumSum(x, two) "
            "d = CumSum(x, one)",
            outputs="a, b, c, d",
        ),
    ],
    ids=["DETR", "directions", "four"],
)
def test_no_two_cumsums_read_one_tensor(graph, target):
    tensors = summed_tensors(fixed(graph, DIMS, target=target, build=target == "portable"))
    assert len(set(tensors)) == len(tensors) == graph.count("CumSum")


def test_long_cumsums_stay_apart_in_their_blocks():
    graph = sums_of("a = CumSum<reverse=1>(x, two) b = CumSum(x, two)")
    tensors = summed_tensors(fixed(graph, {"n": (1, 1, 1), "w": (1, 64, 2100)}, ranges={"x": (0, 1)}))
    assert len(set(tensors)) == len(tensors) == 4


def test_equal_cumsums_and_graphs_for_rtx_are_left():
    assert not fixed(sums_of("a = CumSum(x, two) b = CumSum(x, last)"), DIMS).ops["Pad"]
    assert not fixed(sums_of("a = CumSum(x, one) b = CumSum(x, two)"), DIMS, target="tensorrt-rtx").ops["Pad"]


@pytest.mark.parametrize(
    ("layer", "low", "clips"),
    [
        ("p = MatMul(x, w) a = Add(b, p)", 0, 0),
        ("a = Gemm(x, w, b)", 0, 0),
        ("a = Gemm(x, w, b)", -1, 1),
        ("a = Add(x, b)", 0, 1),
    ],
)
def test_only_a_capped_relu_after_a_linear_layer_is_spelt_out(layer, low, clips):
    graph = f"""g (float[n,4] x, float[4,4] w, float[4] b) => (float[n,4] y)
        <float low = {{{low}}}, float high = {{6}}> {{ {layer} y = Clip(a, low, high) }}"""
    assert fixed(graph, {"n": (1, 2, 4)}, ranges={"x": (-9, 9)}, build=not clips).ops["Clip"] == clips


@pytest.mark.parametrize("target", ["portable", "tensorrt", "tensorrt-rtx"])
def test_an_if_before_a_transpose_and_a_resize_is_removed_for_every_target(target):
    graph = """g (float[n,1,4,6] x, bool c) => (float[n,1,12,8] y) <float[4] twice = {1, 1, 2, 2}> {
        i = If(c) <then_branch = a () => (float[n,1,4,6] p) { p = Tanh(x) },
                   else_branch = b () => (float[n,1,4,6] q) { q = Neg(x) }>
        t = Transpose<perm=[0,1,3,2]>(i) y = Resize(t, , twice) }"""
    assert not fixed(graph, {"n": (1, 2, 4)}, target=target).ops["If"]
