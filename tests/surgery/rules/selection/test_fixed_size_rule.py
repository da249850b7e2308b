import numpy as np
import pytest

from support.graphs import fixed

CONSTANTS = {
    "zero": np.float32(0),
    "w": np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4),
    "table": np.arange(12, dtype=np.float32).reshape(3, 4),
    "k": np.ones((2, 1, 3), np.float32),
    "first": np.array([0]),
    "second": np.array([1]),
    "three": np.array([3]),
    "flat": np.array([-1]),
    "last": np.array(-1),
    "i0": np.array(0),
    "i1": np.array(1),
}
DIMS = {"n": (1, 6, 19)}
EXTREMES = [
    {"x": np.ones((5, 4), np.float32), "m": np.full(5, chosen), "ids": np.full(5, 1 if chosen else -100)}
    for chosen in (False, True)
]


def masked(body, result, **options):
    graph = f"""g (float[n,4] x, bool[n] m, int64[n] ids) => ({result} y) {{
        found = NonZero (m)
        at = Transpose (found)
        rows = GatherND (x, at)
        {body}
    }}"""
    return fixed(graph, DIMS, constants=CONSTANTS, ranges={"ids": (1, 2)}, **{"feeds": EXTREMES, **options})


def takes_no_size_from_data(result):
    """No Slice is left that ends at a count, and no NonZero."""
    computed = {name: node for node in result.model.graph.node for name in node.output}

    def counts(name):
        node = computed.get(name)
        return (
            node is not None and node.op_type != "Shape" and (node.op_type == "CumSum" or any(map(counts, node.input)))
        )

    slices = [node for node in result.model.graph.node if node.op_type == "Slice"]
    return not result.ops["NonZero"] and not any(counts(node.input[2]) for node in slices)


ABSORBED = {
    "written back": ("h = MatMul (rows, w) s = Softmax (h) y = ScatterND (x, at, s)", "float[n,4]"),
    "added back": ('y = ScatterND <reduction = "add"> (x, at, rows)', "float[n,4]"),
    "sum": ("l = Exp (rows) y = ReduceSum (l, first)", "float[1,4]"),
    "centred": ("a = ReduceMean (rows, first) c = Sub (rows, a) y = ScatterND (x, at, c)", "float[n,4]"),
    "maximum": ("f = Reshape (rows, flat) y = ReduceMax (f)", "float[1]"),
    "gram matrix": ("t = Transpose (rows) y = MatMul (t, rows)", "float[4,4]"),
    "count": ("y = Shape (rows)", "int64[2]"),
    "ignored ids": ("i = GatherND (ids, at) e = Gather (table, i) y = ScatterND (x, at, e)", "float[n,4]"),
    "ignored divisors": ("d = Div (ids, ids) i = GatherND (d, at) q = Div (i, i) y = ReduceSum (q)", "int64[1]"),
    "convolved": ("u = Unsqueeze (rows, second) c = Conv (u, k) y = ReduceSum (c, first)", "float[1,2,2]"),
    "padded": ("c = Concat <axis = 0> (rows, table, rows) y = Slice (c, first, three, first)", "float[3,4]"),
    "filled up": (
        "s = Shape <end = 1> (rows) d = Sub (three, s) p = Concat <axis=0> (first, first, d, first) y = Pad (rows, p)",
        "float[3,4]",
    ),
    "from the end": ("c = Concat <axis = 0> (table, rows) y = Gather (c, last)", "float[4]"),
    "first three": ("s = Slice (rows, first, three, first) y = ReduceSum (s, first)", "float[1,4]"),
    "selected again": (
        "p = Greater (rows, zero) j = NonZero (p) t = Transpose (j) v = GatherND (rows, t) y = ReduceSum (v)",
        "float[1]",
    ),
    "numbered": ("s = Shape (rows) c = Gather (s, i0) r = Range (i0, c, i1) y = ScatterND (ids, at, r)", "int64[n]"),
    "sorted": ("s = Shape <end = 1> (rows) v, i = TopK <axis = 0> (rows, s) y = ScatterND (x, at, v)", "float[n,4]"),
}


@pytest.mark.parametrize("name", ABSORBED)
def test_a_size_that_never_escapes_is_removed(name):
    result = masked(*ABSORBED[name], build=name in ("written back", "padded", "selected again"))
    assert result.fired["fixed-size"] and takes_no_size_from_data(result)


def test_also_where_nonzero_is_native():
    assert takes_no_size_from_data(masked(*ABSORBED["written back"], target="tensorrt"))


KEPT = {
    "an output": ("y = Relu (rows)", "float[?,4]"),
    "rows are mixed": ("t = Trilu (rows) y = ReduceSum (t, first)", "float[1,4]"),
    "rows are interleaved": (
        "t = Transpose (rows) f = Reshape (t, flat) c = CumSum (f, i0) y = ReduceSum (c)",
        "float[1]",
    ),
    "the last rows": ("s = Slice (rows, flat, three, first) y = ReduceSum (s, first)", "float[1,4]"),
}


@pytest.mark.parametrize("name", KEPT)
def test_any_other_keeps_its_exact_size(name):
    assert not takes_no_size_from_data(masked(*KEPT[name]))
