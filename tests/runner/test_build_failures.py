"""A failure of the real builder that names no node is still told at a line."""

import numpy as np
import onnx
import pytest

import pth2trt
from pth2trt.pipeline.errors import ConversionError, Diagnostic, SourceLine
from pth2trt.pipeline.runner.build_failures import is_worth_locating, locate
from pth2trt.pipeline.runner.worker import WorkerStoppedError
from support.engines import RELU, make_case

pytestmark = pytest.mark.usefixtures("on_rtx")

NEEDS_WORKSPACE = """g (float[n,64] x, float[64,64] w) => (float[n,64] y) {
    a = Relu(x) b = Tanh(a) c = MatMul(b, w) d = Softmax(c) e = MatMul(d, w) f = Neg(e) y = Add(f, a)
}"""
CRASHES = """g (float[1,2,8,16] x) => (float[1,2,8,16] y) {
    a = Mul(x, gain) b = Neg(a) c = Attention(b, b, b) d = Abs(c) y = Add(d, a)
}"""


def test_an_error_with_no_node_is_told_at_its_line_by_the_command(tmp_path):
    case = make_case(tmp_path, NEEDS_WORKSPACE, probes=0, n=(4, 5, 8))
    config = {
        "model": {"file": str(case.graph)},
        "inputs": {"x": {"shape": ["n", 64]}, "w": {"shape": [64, 64]}},
        "dims": {"n": {"min": 4, "opt": 5, "max": 8}},
        "build": {"workspace_megabytes": 1e-6},
    }
    with pytest.raises(ConversionError, match="within workspace limit") as raised:
        pth2trt.build(config, out=tmp_path / "out")
    (error,) = raised.value.diagnostics
    assert error.where.file == "net.py" and error.where.line in (3, 4, 5)
    assert f"node_{error.where.line}" in error.notes[0]


def test_a_crash_is_told_at_its_line_in_a_graph_with_external_weights(tmp_path):
    """TensorRT-RTX 1.7 crashes when one tensor is the query, the key and the value."""
    case = make_case(tmp_path, CRASHES, lambda x: {"y": x})
    model = onnx.load(case.graph)
    model.opset_import[0].version = 23
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(16, dtype="float32"), "gain"))
    onnx.save(model, case.graph, save_as_external_data=True, location="net.onnx.data", size_threshold=0)
    crash = Diagnostic("the TensorRT builder crashed (SIGSEGV)")
    assert locate(crash, case.graph, case.config()).where.line == 3


def test_a_failure_that_does_not_happen_again_is_given_no_line(tmp_path):
    case, crash = make_case(tmp_path, RELU, n=(1, 2, 4)), Diagnostic("the TensorRT builder crashed (SIGSEGV)")
    assert locate(crash, case.graph, case.config()) == crash


def test_no_search_follows_a_time_out_or_a_known_line():
    assert is_worth_locating(ConversionError("the TensorRT builder crashed (SIGSEGV)"))
    assert not is_worth_locating(WorkerStoppedError("the TensorRT builder timed out"))
    assert not is_worth_locating(ConversionError("no", Diagnostic("no", SourceLine("net.py", 1))))
