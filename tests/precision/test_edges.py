"""What low precision does with edge values."""

import numpy as np

from support.precisions import normal, typed

N = {"n": (1, 4, 8)}
ONES = [{"x": np.ones((1, 64), np.float32)}]
# On noise the products cancel. At the upper bound they add up.
SUMMED = "g (float[n,64] x) => (float[n,64] y) {{ a = MatMul(x, u) {} y = MatMul(d, v) }}"
SQUARED = SUMMED.format("b = Mul(a, a) c = Mul(b, big) d = Div(c, big)")
WEIGHTS = {"u": np.ones((64, 64), np.float32), "v": normal(64, 64), "big": 20.0}


def test_an_overflow_on_edge_values_is_kept_in_fp32(tmp_path):
    assert not np.isfinite(typed(tmp_path, "fp16", SQUARED, WEIGHTS, N).run(**ONES[0])["y"]).any()
    graph = typed(tmp_path, "fp16", SQUARED, WEIGHTS, N, edges=ONES)
    assert np.isfinite(graph.run(**ONES[0])["y"]).all()
    assert graph.precisions("a", "c", "d", "y") == ["fp16", "fp32", "fp32", "fp16"]
    assert graph.result.figures["kept_in_fp32"] == {"not finite on edge values": 2}
    assert (graph.check.status, graph.check.warnings) == ("passed", ())


def test_an_underflow_before_a_division_is_kept_in_fp32(tmp_path):
    text, tiny = SUMMED.format("s = ReduceL2(a, last) d = Div(a, s)"), {"x": normal(1, 64, scale=1e-9)}
    graph = typed(tmp_path, "fp16", text, {**WEIGHTS, "u": normal(64, 64), "last": np.array([1])}, N, edges=[tiny])
    assert np.isfinite(graph.run(**tiny)["y"]).all()
    assert graph.precisions("a", "y") == ["fp32", "fp16"]


def test_where_mending_is_dear_there_is_a_warning_at_the_line(tmp_path):
    text = "g (float[n,2048] x) => (float[n,2048] y) { a = Relu(x) b = Sub(x, a) c = Add(a, b) y = MatMul(c, u) }"
    weights, ones = {"u": np.full((2048, 2048), 40, np.float32)}, {"x": np.ones((1, 2048), np.float32)}
    graph = typed(tmp_path, "fp16", text, weights, N, edges=[ones])
    (warning,) = graph.check.warnings
    assert (graph.check.status, graph.precisions("y"), warning.where.line) == ("passed", ["fp16"], 4)
    assert "NaN or infinity at n=1 on large values" in warning.message
    assert graph.recheck() == graph.check


def test_edge_values_set_no_scale_and_are_not_scored(tmp_path):
    arguments = "int8", SUMMED.format("d = Relu(a)"), {**WEIGHTS, "u": normal(64, 64)}, N, {"x": normal(32, 64) / 9}
    plain = typed(tmp_path, *arguments)
    written, graph = plain.path.read_bytes(), typed(tmp_path, *arguments, edges=ONES)
    assert (graph.path.read_bytes(), graph.check) == (written, plain.check)
