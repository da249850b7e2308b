"""Guards that 16 bits would round away. The probes stay far from the pole, and the witness does not."""

import numpy as np
import pytest

from support.precisions import normal, typed

NET = "g (float[n,32] x) => (float[n,32] y) {{ a = MatMul(x, u) {} y = MatMul(z, u) }}"
CONSTANTS = {"u": np.eye(32, dtype=np.float32), "one": 1.0, "eps": 1e-4, "below": 1 - 1e-4, "above": 1 + 1e-4}
CONSTANTS |= {"minus_below": 1e-4 - 1, "ten": 10.0, "below_ten": 10 - 1e-3, "half": 0.5}
CONSTANTS |= {"each_below": np.full(32, 1 - 1e-4, np.float32), "last": np.array([1])}
LOG_REST = "r = Sub(one, c) z = Log(r)"
GUARDS = {
    "clip": f"p = Sigmoid(a) c = Clip(p, eps, below) {LOG_REST}",
    "min": f"p = Sigmoid(a) c = Min(p, each_below) {LOG_REST}",
    "where": f"p = Sigmoid(a) over = Greater(p, below) c = Where(over, below, p) {LOG_REST}",
    "full_like": f"p = Sigmoid(a) s = Shape(p) b = Expand(below, s) c = Min(b, p) {LOG_REST}",
    "factor": f"p = Sigmoid(a) c = Mul(p, below) {LOG_REST}",
    "less eps": f"p = Sigmoid(a) c = Sub(p, eps) {LOG_REST}",
    "reshaped": f"p = Sigmoid(a) m = Min(p, below) t = Transpose(m) c = Transpose(t) {LOG_REST}",
    "folded eps": "p = Sigmoid(a) r = Sub(above, p) z = Log(r)",
    "eps after": "p = Sigmoid(a) r = Sub(one, p) e = Add(r, eps) z = Log(e)",
    "squashed": "t = Tanh(a) s = Mul(t, t) r = Sub(one, s) e = Add(r, eps) z = Log(e)",
    "logit": "p = Softmax(a) c = Clip(p, eps, below) r = Sub(one, c) q = Div(c, r) z = Log(q)",
    "atanh": "c = Clip(a, minus_below, below) z = Atanh(c)",
    "acos": "c = Max(a, minus_below) m = Min(c, below) angle = Acos(m) s = Sin(angle) z = Reciprocal(s)",
    "root": "c = Clip(a, minus_below, below) s = Mul(c, c) r = Sub(one, s) q = Pow(r, half) z = Div(one, q)",
    "another bound": "c = Min(a, below_ten) r = Sub(ten, c) z = Log(r)",
    "ball": "n = ReduceL2(a, last) d = Div(a, n) b = Mul(d, below) m = ReduceL2(b, last) t = Atanh(m) z = Mul(d, t)",
}


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("guard", GUARDS)
def test_a_guard_keeps_its_value_off_the_pole(tmp_path, precision, guard):
    settings = {"search": False}
    graph = typed(tmp_path, precision, NET.format(GUARDS[guard]), CONSTANTS, {"n": (4, 4, 4)}, calibration=settings)
    x = np.repeat(np.float32([[4.25], [8], [20], [-20]]), 32, axis=1) * np.eye(1, 32, dtype=np.float32)
    np.testing.assert_allclose(graph.run(x=x)["y"], graph.exact(x=x)["y"], rtol=0.01, atol=1e-3)
    assert graph.precisions("a", "y") == [precision] * 2


def test_a_bound_below_one_holds_for_the_caller(tmp_path):
    text = "g (float[n,32] x) => (float[n,32] y) { a = MatMul(x, u) p = Sigmoid(a) y = Min(p, below) }"
    graph = typed(tmp_path, "fp16", text, CONSTANTS, {"n": (1, 4, 8)})
    assert graph.run(x=np.full((1, 32), 20, np.float32))["y"].max() == np.float32(1 - 1e-4)


def test_what_guards_no_pole_stays_in_16_bits(tmp_path):
    body = "b = Mul(a, gain) c = Clip(b, eps, ten) s = Sigmoid(c) d = Div(s, ten) z = Sub(one, d)"
    graph = typed(tmp_path, "fp16", NET.format(body), {**CONSTANTS, "gain": 1 + normal(32) / 99}, {"n": (1, 4, 8)})
    assert graph.precisions("b", "c", "s", "d", "z") == ["fp16"] * 5
