"""The graph for classic TensorRT takes the portable graph's precisions and scales."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from pth2trt.pipeline.graph.shapes.declared import read_declared
from pth2trt.pipeline.precision import write
from pth2trt.pipeline.precision.measure.share import precision_of
from pth2trt.pipeline.surgery import fix_graph
from support.precisions import normal, typed

N = {"n": (1, 4, 8)}
IMAGES = {"x": normal(32, 32, 6, 6, scale=1)}
# Channels of very different sizes, which equalisation evens out.
GAINS = np.geomspace(0.05, 1, 32, dtype=np.float32)
WEIGHTS = {
    "u": normal(32, 32, 1, 1) * GAINS[:, None, None, None],
    "v": normal(32, 32, 1, 1, seed=1) / GAINS[:, None, None],
}
SCATTER = """g (float[n,32,6,6] x) => (float[n,32,6,6] y) {
    a = Conv(x, u) r = Relu(a) b = Conv(r, v)
    shape = Shape(b) index = Expand(slots, shape) s = ScatterElements <axis = 3, reduction = "add"> (b, index, b)
    y = Conv(s, w)
}"""
DEFORM = """g (float[n,32,6,6] x) => (float[n,32,6,6] y) {
    offset = Conv(x, o) s = DeformConv(x, u, offset) r = Relu(s) y = Conv(r, v)
}"""
CONSTANTS = WEIGHTS | {"w": normal(32, 32, 1, 1), "o": normal(2, 32, 1, 1), "slots": np.int64([0, 0, 0, 4, 4, 5])}


@pytest.fixture
def both(tmp_path, monkeypatch):
    """Gives the portable graph, the classic one, and how many plans were made for the two."""

    def written(text, precision, spoil=lambda path: None, **sections):
        source = typed(tmp_path, "fp32", text, CONSTANTS, N, IMAGES, ranges={"x": [-3, 3]}, **sections)
        fixed, classic, config = tmp_path / "portable.onnx", tmp_path / "classic.onnx", source.config
        fix_graph(source.fixed, fixed, config.profile, config.fix, source.references, tmp_path, classic)
        spoil(classic)
        plans, make_plan = [], write.make_plan
        monkeypatch.setattr(write, "make_plan", lambda *arguments: plans.append(1) or make_plan(*arguments))
        targets = tmp_path / "typed.onnx", tmp_path / "typed.tensorrt.onnx"
        result = write.write_precision(fixed, targets[0], precision, config, source.references, (classic, targets[1]))
        assert result.check.status == "passed"
        portable = replace(source, path=targets[0], result=result)
        return portable, replace(portable, path=targets[1]), len(plans)

    return written


def native_precision(graph, operator):
    (node,) = (node for node in read_declared(graph.path).graph.walk() if node.op == operator)
    return precision_of(node)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
def test_one_plan_serves_both_graphs_and_the_plugin_adds_in_fp32(both, precision):
    portable, classic, plans = both(SCATTER, precision, calibration={"keep": {"net.y": "fp32"}})
    assert plans == 1 and native_precision(classic, "ScatterElements") == "fp32"
    assert classic.precisions("a", "b", "y") == portable.precisions("a", "b", "y") == [precision, precision, "fp32"]
    figures = portable.check.figures
    assert figures["tensorrt"]["error"] == pytest.approx(figures["error"], rel=0.3)


def test_other_layers_are_calibrated_by_themselves(both):
    """The portable DeformConv is made of convolutions, whose factors the next layer's weights would undo."""
    portable, classic, plans = both(DEFORM, "int8")
    assert plans == 2 and native_precision(classic, "DeformConv") == "fp32"
    assert classic.precisions("y") == ["int8"] and "tensorrt" in portable.check.figures


def test_a_classic_graph_that_fails_its_check_is_not_kept(both):
    def spoil(path):
        model = onnx.load(path)
        (scatter,) = (node for node in model.graph.node if node.op_type == "ScatterElements")
        next(attribute for attribute in scatter.attribute if attribute.name == "reduction").s = b"max"
        onnx.save(model, path)

    portable, classic, _ = both(SCATTER, "fp16", spoil)
    assert not classic.path.exists() and "tensorrt" not in portable.check.figures
    assert "the fp16 engine from the portable graph" in portable.result.warnings[-1].message
