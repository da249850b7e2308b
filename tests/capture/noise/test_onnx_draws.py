import numpy as np
import onnx
import pytest

from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from support.convert import convert, exported

ROWS, DIMS = {"x": {"shape": ["n", 4], "range": [0, 1]}}, {"n": (1, 3, 5000)}
FEW = {"n": (1, 3, 6)}
CHANCES = np.float32([0, 0.2, 0.7, 1])
IN_A_LOOP = """
    rows = Shape <end = 1> (x)
    trips = Squeeze(rows)
    zero = Constant <value = float {0}> ()
    last, y = Loop (trips, "", zero) <body = step (int64 i, bool c, float before) => (bool d, float after, float[4] r) {
        d = Identity(c)
        one = Constant <value = float {1}> ()
        after = Add(before, one)
        DRAW
        r = Add(drawn, before)
    }>
"""


@pytest.fixture
def saved(tmp_path):
    def save(body, outputs="float[n,4] y", opset=20):
        header = f'<ir_version: 8, opset_import: ["": {opset}]>'
        model = onnx.parser.parse_model(f"{header} g (float[n,4] x) => ({outputs}) {{ {body} }}")
        for node in model.graph.node:
            node.name = f"makes_{node.output[0]}"
        onnx.save(model, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return save


def run(result, x):
    feed = random_feed(result.config.profile, {"n": len(x)}, seed=1) | {"x": x}
    return feed, GraphRunner(result.fixed_path or result.exported_path).run(feed)


def noise_of(result):
    return [(spec.shape, spec.noise) for spec in result.config.profile.inputs if spec.noise]


@pytest.mark.parametrize("opset", [9, 20])
def test_each_draw_is_an_input_of_its_own_shape(saved, opset):
    body = """
        a = RandomNormalLike <mean = 1.0, scale = 2.0> (x)
        b = RandomUniform <shape = [4], low = -3.0, high = 5.0> ()
        y = Add(a, b)
    """
    result = convert(saved(body, opset=opset), ROWS, FEW, export={"noise": "input"})
    assert noise_of(result) == [(("n", 4), "normal"), ((4,), "uniform")]
    feed, outputs = run(result, np.zeros((5, 4), np.float32))
    np.testing.assert_allclose(outputs["y"], feed["noise_0"] * 2 + 1 + feed["noise_1"] * 8 - 3, atol=1e-5)


DROPOUT = "r = Constant <value = float {0.25}> () t = Constant <value = bool {1}> () y = Dropout(x, r, t)"
DISTRIBUTIONS = {
    "y = RandomNormalLike <mean = 1.0, scale = 2.0> (x)": (1, 2),
    "y = RandomUniformLike <low = 1.0, high = 4.0> (x)": (2.5, 0.866),
    "y = Bernoulli(x)": (CHANCES, np.sqrt(CHANCES * (1 - CHANCES))),
    DROPOUT: (CHANCES, CHANCES / 3**0.5),
}


@pytest.mark.parametrize("body", DISTRIBUTIONS)
def test_the_distribution_is_the_operators_and_zero_is_its_mean(saved, body):
    (mean, deviation), x = DISTRIBUTIONS[body], np.tile(CHANCES, (5000, 1))
    drawn = run(exported(saved(body), ROWS, DIMS, export={"noise": "input"}), x)[1]["y"]
    np.testing.assert_allclose(drawn.mean(0), mean, atol=0.08)
    np.testing.assert_allclose(drawn.std(0), deviation, rtol=0.04)
    still = convert(saved(body), ROWS, DIMS, build=False, export={"noise": "zero"})
    assert not noise_of(still)
    np.testing.assert_allclose(run(still, x)[1]["y"], np.broadcast_to(mean, x.shape))


def test_multinomial_takes_logarithms_of_weights(saved):
    file = saved("w = Log(x) y = Multinomial <sample_size = 3> (w)", "int32[n,3] y")
    x, rows = np.tile(np.float32([0.2, 0, 0.6, 0]), (5000, 1)), {"x": {"shape": ["n", 4], "range": [0.01, 1]}}
    drawn = run(convert(file, rows, DIMS, export={"noise": "input"}), x)[1]["y"]
    np.testing.assert_allclose(np.bincount(drawn.ravel(), minlength=4) / drawn.size, [0.25, 0, 0.75, 0], rtol=0.05)
    assert (run(exported(file, rows, DIMS, export={"noise": "zero"}), x)[1]["y"] == np.full((5000, 3), 2)).all()


def test_each_pass_of_a_loop_takes_its_own_row(saved):
    file = saved(IN_A_LOOP.replace("DRAW", "drawn = RandomNormal <shape = [4]> ()"), "float[n,4] y, float last")
    result = convert(file, ROWS, FEW, export={"noise": "input"})
    feed, outputs = run(result, np.zeros((5, 4), np.float32))
    np.testing.assert_allclose(outputs["y"], feed["noise_0"] + np.arange(5)[:, None], atol=1e-6)
    assert outputs["last"] == 5


def test_a_branch_in_a_loop_takes_numbers_only_when_it_runs(saved):
    branch = """
        late = Greater(before, one)
        drawn = If (late) <
            then_branch = a () => (float[4] u) { u = RandomUniform <shape = [4]> () },
            else_branch = b () => (float[4] v) { v = Constant <value = float[4] {0, 0, 0, 0}> () }
        >
    """
    result = convert(saved(IN_A_LOOP.replace("DRAW", branch)), ROWS, FEW, export={"noise": "input"})
    feed, outputs = run(result, np.zeros((5, 4), np.float32))
    drawn = np.concatenate([np.zeros((2, 4)), feed["noise_0"][:3]])
    np.testing.assert_allclose(outputs["y"], drawn + np.arange(5)[:, None], atol=1e-6)


def test_a_shape_from_the_data_takes_from_a_pool_and_never_repeats_a_pair(saved):
    body = """
        total = ReduceSum <keepdims = 0> (x)
        count = Cast <to = 7> (total)
        zero = Constant <value = int64 {0}> ()
        one = Constant <value = int64 {1}> ()
        steps = Range(zero, count, one)
        y = RandomNormalLike <dtype = 1> (steps)
    """
    result = convert(saved(body, "float[m] y"), ROWS, FEW, export={"noise": "input"})
    assert noise_of(result) == [((262147,), "normal")]
    feed, outputs = run(result, np.float32([[1_000_000, 0, 0, 0]]))
    np.testing.assert_array_equal(outputs["y"][:262147], feed["noise_0"])
    assert len(np.unique(outputs["y"][:-1] + 1j * outputs["y"][1:])) == 999_999
    assert run(result, np.zeros((1, 4), np.float32))[1]["y"].shape == (0,)


@pytest.mark.parametrize("seed", ["", "<seed = 1.0>"])
def test_without_the_key_the_node_and_the_key_are_named(saved, seed):
    with pytest.raises(ConversionError, match=r"(?s)RandomNormalLike node 'makes_e'.*noise: input"):
        exported(saved(f"e = RandomNormalLike {seed} (x) y = Add(x, e)"), ROWS, FEW)


def test_dropout_that_is_off_is_no_noise(saved):
    file = saved(DROPOUT.replace("bool {1}", "bool {0}"))
    assert not noise_of(exported(file, ROWS, FEW))
    assert not noise_of(exported(file, ROWS, FEW, export={"noise": "input"}))
