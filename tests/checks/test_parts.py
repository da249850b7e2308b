"""The parts of an output that have different scales are scored apart, and quiet channels are no fault."""

import numpy as np
import pytest

from pth2trt.pipeline.checks.judge import OutputJudge
from pth2trt.pipeline.config.verify_section import VerifySettings
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from support.precisions import normal, save_graph, typed

HEAD = "g (float[n,4,h,w] b, float[n,6,h,w] s) => (float[{}] y) {{ boxes = Mul(b, side) scores = Sigmoid(s) {} }}"
JOIN = "j = Concat<axis=1>(boxes, scores)"
LAYOUTS = {
    "joined": ("n,10,h,w", "y = Concat<axis=1>(boxes, scores)"),
    "anchors last": ("n,10,a", f"{JOIN} y = Reshape(j, anchors)"),
    "anchors first": ("n,a,10", f"{JOIN} r = Reshape(j, anchors) y = Transpose<perm=[0,2,1]>(r)"),
    "flat": ("n,a", f"{JOIN} t = Transpose<perm=[2,1,0,3]>(j) y = Flatten(t)"),
    "flat pieces": ("n,a", "p = Flatten(boxes) q = Flatten(scores) y = Concat<axis=-1>(p, q)"),
    "nested": ("m,10,h,w", f"{JOIN} y = Concat<axis=0>(j, j)"),
    "behind arithmetic": ("n,10,h,w", f"{JOIN} y = Abs(j)"),
}
CONSTANTS = {"side": 640.0, "anchors": np.array([0, 10, -1])}
FEED = {"b": abs(normal(2, 4, 5, 7, scale=0.5)), "s": normal(2, 6, 5, 7, scale=1) - 9}


def verdict(folder, precision, feed, got, want):
    judge = OutputJudge.for_graph(folder / "g.onnx", precision, VerifySettings())
    judge.add("n=2", feed, {"y": got}, {"y": want})
    return judge.verdict()


def with_logits(folder, precision, layout, logits):
    save_graph(folder / "g.onnx", HEAD.format(*LAYOUTS[layout]), CONSTANTS)
    run = GraphRunner(folder / "g.onnx").run
    return verdict(folder, precision, FEED, run({**FEED, "s": logits})["y"], run(FEED)["y"])


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_boxes_do_not_hide_scores(tmp_path, precision, layout):
    rounded = with_logits(tmp_path, precision, layout, FEED["s"] + 1e-4)
    assert (rounded.errors, rounded.warnings) == ((), ())
    assert with_logits(tmp_path, precision, layout, FEED["s"] - 99).errors
    assert with_logits(tmp_path, precision, layout, np.roll(FEED["s"], 1, axis=1)).errors


def test_the_part_is_named_with_its_line(tmp_path):
    result = with_logits(tmp_path, "fp16", "anchors first", FEED["s"] - 99)
    assert result.errors[0].message.startswith("output 'y', in piece 2 (channels 4 to 9), has relative error 1 in fp16")
    assert result.errors[0].where.line == 3
    figures = result.figures["outputs"]["y"]
    assert figures["parts"]["piece 1 (channels 0 to 3)"]["error"] == 0
    assert result.figures["error"] == figures["error"] == pytest.approx(1, abs=0.01)
    assert "in channels 4 to 9," in with_logits(tmp_path, "fp16", "behind arithmetic", FEED["s"] - 99).errors[0].message


def test_a_wrong_top_class_fails_though_the_objects_are_in_place(tmp_path):
    save_graph(tmp_path / "g.onnx", HEAD.format(*LAYOUTS["anchors last"]), CONSTANTS)
    run, objects = GraphRunner(tmp_path / "g.onnx").run, normal(2, 1, 5, 7, scale=2) - 6

    def errors(spread):
        got, want = (run({**FEED, "s": objects + normal(2, 6, 5, 7, seed=n, scale=spread)})["y"] for n in (1, 2))
        return verdict(tmp_path, "int8", FEED, got, want).errors

    assert "top-1 agreement" in errors(0.05)[0].message
    assert not errors(0.001)  # the classes tie


def plain(folder, precision, got, want):
    shape = ",".join(map(str, want.shape))
    save_graph(folder / "g.onnx", f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}")
    return verdict(folder, precision, {"x": want}, got, want)


@pytest.mark.parametrize("size", [1e-7, 1e-15, 1e-30])
def test_a_tiny_output_is_held_to_its_own_size(tmp_path, size):
    want = normal(2, 16, 8, scale=size)
    assert plain(tmp_path, "bf16", -want, want).errors
    assert not plain(tmp_path, "bf16", want * 1.001, want).errors


@pytest.mark.parametrize(("precision", "noise"), [("fp16", 1e-3), ("int8", 0.03)])
@pytest.mark.parametrize("size", [0.01, 1, 100])
def test_dead_and_constant_channels_are_no_fault(tmp_path, precision, noise, size):
    before, gains = normal(2, 8, 16, 16, scale=1), np.float32([1, 1, 1, 1, 1, 0, 1e-4, 1e-7])[:, None, None]
    biases = np.float32([0, 1, 0, -3, -9, 0, 0.01, 0])[:, None, None]
    got, want = (
        np.maximum(values * gains + biases, 0) * np.float32(size)
        for values in (before + normal(2, 8, 16, 16, seed=1, scale=noise), before)
    )
    result = plain(tmp_path, precision, got.astype(np.float16).astype(np.float32), want)
    assert (result.errors, result.warnings) == ((), ())


def test_a_rare_class_is_no_part_of_its_own(tmp_path):
    logits = normal(8, 5, scale=1) - np.float32([0, 0, 0, 0, 12])
    got, want = (np.exp(z) / np.exp(z).sum(1, keepdims=True) for z in (logits + np.float32([0, 0, 0, 0, 1]), logits))
    assert not plain(tmp_path, "fp16", got, want).errors


def test_a_logit_that_crosses_zero_is_no_fault(tmp_path):
    save_graph(tmp_path / "g.onnx", "g (float[1,4] b, float[1,1] s) => (float[1,5] y) { y = Concat<axis=1>(b, s) }")
    want, feed = np.float32([[100, 200, 300, 400, 1e-4]]), {"b": np.zeros((1, 4)), "s": np.zeros((1, 1))}
    assert not verdict(tmp_path, "fp16", feed, want - np.float32(3e-4), want).warnings
    assert verdict(tmp_path, "fp16", feed, want - np.float32(0.3), want).errors


def test_classes_among_floats_are_held_to_agreement(tmp_path):
    text = "g (float[2,1,99] b, int64[2,1,99] c) => (float[2,2,99] y) { f = Cast<to=1>(c) y = Concat<axis=1>(b, f) }"
    save_graph(tmp_path / "g.onnx", text)
    want = np.stack([normal(2, 99, scale=300), np.ones((2, 99), np.float32)], axis=1)
    feed, one_off, all_off = {"b": want[:, :1], "c": want[:, 1:]}, want.copy(), want.copy()
    one_off[0, 1, 0] = all_off[:, 1] = 5
    assert not verdict(tmp_path, "fp16", feed, one_off, want).errors
    assert "agreement" in verdict(tmp_path, "fp16", feed, all_off, want).errors[0].message


def test_boxes_do_not_hide_scores_in_a_table_of_detections(tmp_path):
    text = "g (float[50,5] t, float[50] s) => (float[20,5] y) { best, order = TopK(s, k) y = Gather(t, order) }"
    save_graph(tmp_path / "g.onnx", text, {"k": np.array([20])})
    want, feed = np.column_stack([normal(20, 4, scale=300), np.linspace(0.9, 0.1, 20)]), {"t": np.zeros((50, 5))}
    assert not verdict(tmp_path, "fp16", feed, want[::-1], want).errors
    for gain in (0, 0.9):
        assert verdict(tmp_path, "fp16", feed, want * [1, 1, 1, 1, gain], want).errors


def test_the_search_sees_the_scores(tmp_path):
    text = """g (float[n,32] x) => (float[n,64] y) { b = MatMul(x, u) boxes = Mul(b, side) a = MatMul(x, v)
        up = Add(a, far) down = Sub(up, far) s = MatMul(down, u) scores = Sigmoid(s)
        y = Concat<axis=1>(boxes, scores) }"""
    constants = {"u": normal(32, 32), "v": normal(32, 32, seed=1), "side": 640.0, "far": 4000.0}
    graph, x = typed(tmp_path, "fp16", text, constants, {"n": (1, 4, 8)}), normal(8, 32, seed=3, scale=0.5)
    assert graph.precisions("b", "up", "down", "s") == ["fp16", "fp32", "fp32", "fp16"]
    assert np.abs(graph.run(x=x)["y"] - graph.exact(x=x)["y"])[:, 32:].max() < 0.002
