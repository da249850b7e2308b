import gc
import tracemalloc
from collections import Counter

import numpy as np
import onnx
import pytest
import yaml

from pth2trt.pipeline import progress
from pth2trt.pipeline.checks.criteria import Criteria
from pth2trt.pipeline.config.calibration_section import CalibrationSettings
from pth2trt.pipeline.config.verify_section import VerifySettings
from pth2trt.pipeline.errors import ConversionError, InputError
from pth2trt.pipeline.graph.shapes.declared import read_declared
from pth2trt.pipeline.precision.int8.calibrate import calibrate
from pth2trt.pipeline.precision.int8.grid import Grid
from pth2trt.pipeline.precision.int8.layers import find_layers
from pth2trt.pipeline.precision.int8.scales import Histogram
from pth2trt.pipeline.precision.measure.emulate import Emulator
from pth2trt.pipeline.precision.search import ranking
from pth2trt.pipeline.precision.search.resuming import Resumer
from pth2trt.pipeline.precision.write import write_precision
from support.graphs import fixed
from support.precisions import normal, typed

N = {"n": (1, 4, 8)}
ROWS = {"x": normal(64, 32, scale=1)}
# Layer b reads the small difference between two large values, which 8 bits cannot hold.
FRAGILE = """g (float[n,32] x) => (float[n,32] y) { a = MatMul(x, u) wave = Sin(x) big = Mul(wave, far)
    sum = Add(big, a) both = Concat<axis=1>(sum, big) b = MatMul(both, minus) y = MatMul(b, v) }"""
WEIGHTS = {"u": normal(32, 32), "v": normal(32, 32, seed=1), "far": 60.0}
WEIGHTS["minus"] = np.vstack([np.eye(32), -np.eye(32)]).astype(np.float32)
PLAIN = "g (float[n,32] x) => (float[n,32] y) { a = MatMul(x, u) y = MatMul(a, v) }"
CANCELLING = """g (float[n,32] x) => (float[n,32] y) { a = MatMul(x, u) up = Add(a, far) down = Sub(up, far)
    y = MatMul(down, v) }"""


def test_the_one_fragile_layer_is_moved_up_and_can_be_pinned(tmp_path):
    assert (
        typed(tmp_path, "int8", FRAGILE, WEIGHTS, N, ROWS, calibration={"search": False}).check.figures["cosine"] < 0.99
    )
    graph = typed(tmp_path, "int8", FRAGILE, WEIGHTS, N, ROWS)
    assert graph.precisions("a", "b", "y") == ["int8", "fp16", "int8"]
    assert graph.result.figures["moved"] == [
        {"node": "node_b", "module": "net.b", "source": "net.py:6", "precision": "fp16"}
    ]
    assert graph.result.figures["held_out"]["cosine"] > 0.99
    searched = graph.path.read_bytes()
    pinned = typed(tmp_path, "int8", FRAGILE, WEIGHTS, N, ROWS, **yaml.safe_load("\n".join(graph.result.pinned)))
    assert (pinned.path.read_bytes(), pinned.result.pinned) == (searched, ())


def test_cancellation_in_fp16_is_found_by_measuring(tmp_path):
    weights = {**WEIGHTS, "far": 4000.0}
    graph = typed(tmp_path, "fp16", CANCELLING, weights, N)
    assert graph.precisions("a", "up", "down", "y") == ["fp16", "fp32", "fp32", "fp16"]
    searched = graph.path.read_bytes()
    pinned = typed(tmp_path, "fp16", CANCELLING, weights, N, **yaml.safe_load("\n".join(graph.result.pinned)))
    assert pinned.path.read_bytes() == searched


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_an_unreachable_target_gives_the_best_figure(tmp_path, precision):
    with pytest.raises(ConversionError, match=r"out of reach .* relative error [\d.]+.*the target is 1e-09"):
        typed(tmp_path, precision, FRAGILE, WEIGHTS, N, ROWS, calibration={"target": {"error": 1e-9}})
    assert not list(tmp_path.glob(f"*{precision}*")) + list(tmp_path.glob(".*"))


def test_a_metric_of_the_users_own_drives_the_search(tmp_path):
    (tmp_path / "own_metric.py").write_text(
        "def close(outputs, reference):\n    return (abs(outputs['y'] - reference['y']) < 0.15).mean()\n"
        "def broken(outputs, reference):\n    return outputs['z']\n"
    )
    settings = {"target": {"metric": "own_metric.py:close", "at_least": 0.99}}
    graph = typed(
        tmp_path, "int8", FRAGILE, WEIGHTS, N, ROWS, calibration=settings, verify={"tolerance": {"int8": {"cosine": 0}}}
    )
    assert graph.precisions("b", "y") == ["fp16", "int8"]
    assert graph.result.figures["held_out"]["metric"] >= 0.99
    with pytest.raises(InputError, match=r"own_metric\.py:4: the target's metric raised KeyError"):
        typed(
            tmp_path,
            "int8",
            FRAGILE,
            WEIGHTS,
            N,
            ROWS,
            calibration={"target": {"metric": "own_metric.py:broken", "at_least": 1}},
        )


def test_ranking_finds_a_culprit_among_more_nodes_than_trials():
    names, trials = [str(number) for number in range(1000)], []
    groups = [*ranking.ranked(names, lambda group: trials.append(group) or len(group) + 1e4 * ("617" in group), 24)]
    assert (groups[0], len(trials) <= 24) == (("617",), True)
    assert sorted(name for group in groups for name in group) == sorted(names)


def test_layers_that_need_not_have_moved_are_returned():
    assert ranking.fewest([(name,) for name in "abcdefgh"], lambda moved: {"b", "f"} <= moved) == {"b", "f"}


def test_clipping_methods_differ_on_a_long_tail():
    values = np.random.default_rng(0).standard_t(4, (400_000, 1)).astype(np.float32)
    histogram = Histogram(float(np.abs(values).max()))
    histogram.add(values)
    limits = {m: histogram.limit(CalibrationSettings(method=m)) for m in ("max", "mse", "entropy", "percentile")}
    errors = {
        method: np.square(np.clip(np.rint(values / limit * 127), -127, 127) * limit / 127 - values).mean()
        for method, limit in limits.items()
    }
    assert limits["max"] == np.abs(values).max() > limits["entropy"]
    assert limits["percentile"] == pytest.approx(np.percentile(np.abs(values), 99.99), rel=0.02)
    assert errors["mse"] == min(errors.values())


def test_memory_does_not_grow_with_the_samples(tmp_path):
    fixed = read_declared(typed(tmp_path, "fp32", FRAGILE, WEIGHTS, N).fixed)

    def peak(batches):
        gc.collect()  # graphs are cycles, so both runs must meet the collector at the same points
        tracemalloc.start()
        feeds = lambda: ({"x": normal(512, 32, seed=seed, scale=1)} for seed in range(batches))  # noqa: E731
        calibrate(fixed, find_layers(fixed.graph), Grid.of("int8"), CalibrationSettings(), "", feeds)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)  # fills the caches of schemas
    assert peak(40) < 1.2 * peak(4)


def test_class_scores_are_held_to_more_while_it_costs_few_weights(tmp_path):
    text = FRAGILE.replace("float[n,32] y", "float[n,512] y")
    weights = {**WEIGHTS, "far": 11.0, "v": normal(32, 512)}
    plain = typed(tmp_path, "int8", text, weights, N, ROWS, calibration={"search": False})
    assert 0.99 < plain.check.figures["cosine"] < 0.998
    assert "the aim is 0.998" in plain.check.warnings[0].message
    assert typed(tmp_path, "int8", text, weights, N, ROWS).precisions("a", "b", "y") == ["int8", "fp16", "int8"]
    costly = typed(tmp_path, "int8", FRAGILE, {**WEIGHTS, "far": 11.0}, N, ROWS)
    assert costly.check.figures["share"] == 1


def test_log_probabilities_are_class_scores_once_they_are_written_out(tmp_path):
    text = "g (float[n,32] x) => (float[n,40] y) { logits = MatMul(x, w) y = LogSoftmax(logits) }"
    onnx.save(fixed(text, N, constants={"w": normal(32, 40)}).model, tmp_path / "net.onnx")
    assert Criteria.of(read_declared(tmp_path / "net.onnx"), "int8", VerifySettings()).class_scores == {"y"}


def test_with_no_data_an_error_short_of_failure_moves_nothing(tmp_path):
    weights = {**WEIGHTS, "far": 40.0}
    graph = typed(tmp_path, "fp16", CANCELLING, weights, N)
    assert graph.precisions("up", "down") == ["fp16", "fp16"] and 0.01 < graph.check.figures["error"] < 0.05
    assert graph.check.status == "passed" and "relative error" in graph.check.warnings[0].message
    rows = {"x": np.random.default_rng(0).uniform(-1, 1, (64, 32)).astype(np.float32)}
    assert "fp32" in typed(tmp_path, "fp16", CANCELLING, weights, N, rows).precisions("up", "down")


def test_a_trial_that_resumes_gives_what_the_whole_graph_gives(tmp_path):
    exact, feed = read_declared(typed(tmp_path, "fp32", FRAGILE, WEIGHTS, N).fixed), {"x": ROWS["x"][:4]}
    resumer, want = Resumer(exact, [feed]), Emulator(exact).run(feed)["y"]
    for node in exact.graph.nodes:
        rest = resumer.rest_from([node.name])
        assert node.name in [each.name for each in rest.graph.nodes]
        assert np.array_equal(Emulator(rest).run(feed | resumer.given[0])["y"], want)
    assert len(rest.graph.nodes) == 1


def test_a_graph_that_does_not_build_is_not_searched(tmp_path):
    graph, said, tried = typed(tmp_path, "int8", FRAGILE, WEIGHTS, N, ROWS), [], []

    def refuse(path):
        tried.append(path)
        raise ConversionError("it does not build")

    arguments = graph.fixed, tmp_path / "again.onnx", "int8", graph.config, graph.references
    with progress.listening(said.append), pytest.raises(ConversionError, match="does not build"):
        write_precision(*arguments, try_build=refuse)
    assert tried[1:] == [graph.fixed] and not any("trial" in line for line in said)
    with progress.listening(said.append):
        write_precision(*arguments, try_build=tried.append)
    assert len(tried) == 3 and any("trial 2 of at most 3, about" in line for line in said)


def test_a_choice_that_holds_is_run_once_on_each_reference(tmp_path, monkeypatch):
    runs, measure = Counter(), Emulator.measure

    def counted(emulator, feed):
        runs[feed["x"].tobytes()] += 1
        return measure(emulator, feed)

    monkeypatch.setattr(Emulator, "measure", counted)
    rows = ROWS["x"][:8]
    graph = typed(tmp_path, "int8", PLAIN, WEIGHTS, N, {"x": rows})
    assert graph.check.status == "passed" and not graph.result.pinned
    reference, calibrated_on = rows[:2], np.delete(rows, [3, 7], axis=0)
    assert (runs[reference.tobytes()], runs[calibrated_on.tobytes()]) == (1, 2)


def test_the_references_overrule_a_choice_that_suits_the_held_out_samples(tmp_path):
    """The offset drowns values near 1, such as the random probes', and not these."""
    weights, rows = {**WEIGHTS, "far": 4000.0}, {"x": 1000 * ROWS["x"]}
    plain = typed(tmp_path, "fp16", CANCELLING, weights, N, rows, calibration={"search": False})
    assert plain.result.figures["held_out"]["error"] < 0.005 and plain.check.status == "failed"
    graph = typed(tmp_path, "fp16", CANCELLING, weights, N, rows)
    assert graph.precisions("up", "down") == ["fp32", "fp32"] and graph.check.status == "passed"


@pytest.mark.parametrize("row", [4, 7], ids=["calibrated on", "held out"])
def test_int8_sees_an_overflow_in_any_sample(tmp_path, row):
    text = "g (float[n,32] x) => (float[n,32] y) { big = Exp(x) small = Tanh(big) y = MatMul(small, v) }"
    rows = ROWS["x"].copy()
    assert typed(tmp_path, "int8", text, WEIGHTS, N, {"x": rows}).precisions("big") == ["fp16"]
    rows[row, 0] = 15
    assert typed(tmp_path, "int8", text, WEIGHTS, N, {"x": rows}).precisions("big") == ["fp32"]
