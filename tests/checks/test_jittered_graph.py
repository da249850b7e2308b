import numpy as np
import onnx

from pth2trt.pipeline.checks.jittered_graph import JitteredGraph
from support.graphs import parse

X = np.random.default_rng(0).uniform(0.5, 1, (4, 96)).astype(np.float32)


def moved(tmp_path, body, x=X, constants=None):
    """The largest relative change at 16 units in the last place."""
    onnx.save(parse(f"g (float[n, 96] x) => (float[n, m] y) {{ {body} }}", constants=constants), tmp_path / "g.onnx")
    run = JitteredGraph(tmp_path / "g.onnx")
    plain, jittered = (run({"x": x}, amplitude, 0)["y"] for amplitude in (0, 16))
    return np.abs(jittered / plain - 1).max()


def test_operators_that_round_are_moved_in_their_last_places(tmp_path):
    assert 1e-7 < moved(tmp_path, "y = Exp(x)") < 1e-5


def test_plain_arithmetic_is_not_moved(tmp_path):
    assert moved(tmp_path, "a = Mul(x, x) b = Div(a, x) y = Add(a, b)") == 0


def test_a_count_is_not_moved(tmp_path):
    assert moved(tmp_path, "y = ReduceSum(x, axes)", np.ceil(X), {"axes": [1]}) == 0


def test_shapes_that_the_file_states_wrongly_do_not_stop_it(tmp_path):
    text = """g (float[n, 96] x) => (float[n, m] y) <float[n, k] a, float[n, k] b> {
        a, b = Split<axis=1>(x, parts) c = Exp(a) d = Exp(b) y = Concat<axis=1>(c, d) }"""
    onnx.save(parse(text, constants={"parts": [32, 64]}), tmp_path / "g.onnx")
    assert np.allclose(JitteredGraph(tmp_path / "g.onnx")({"x": X}, 1, 0)["y"], np.exp(X))
