import onnx
import pytest

from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.graph.files import read_graph
from pth2trt.pipeline.surgery import capabilities
from pth2trt.pipeline.surgery.capabilities import operators
from pth2trt.pipeline.surgery.rules import RULES
from support.graphs import fixed, parse

NO_RULES = [rule.name for rule in RULES]
REJECTED_BY_RTX = {
    "the indices": "(float[1,1,4] x) => (float[] y, int64[] i) { y, i = MaxPool <kernel_shape=[2]> (x) }",
    "no dilated": "(float[1,1,4] x) => (float[] y) { y = MaxPool <kernel_shape=[2], dilations=[2]> (x) }",
    "so large a window": "(float[1,1,250,400] x) => (float[] y) { y = MaxPool <kernel_shape=[250,400]> (x) }",
    "no 1-D Softmax": "(float[4] x) => (float[4] y) { y = Softmax(x) }",
    "of a scalar": "(float x) => (float y) { y = ReduceSum(x) }",
    "MatMul of integers": "(int32[2,2] x) => (int32[2,2] y) { y = MatMul(x, x) }",
    "32 and 64 bits": "(uint8[2,3] x) => (uint8[3,2] y) { y = Transpose(x) }",
    "no BitwiseNot": "(int32[2] x) => (int32[2] y) { y = BitwiseNot(x) }",
    "lower-case": '(float[2,3] x) => (float[3,2] y) { y = Einsum <equation="Ab->bA"> (x) }',
    "and dilated": "(float[1,1,4,4] x) => (float[] y) { y = ConvTranspose <strides=[2,2], dilations=[2,2]> (x, x) }",
}


@pytest.mark.parametrize("reason", REJECTED_BY_RTX)
def test_what_the_table_rejects_the_builder_rejects(reason, monkeypatch):
    graph = f"g {REJECTED_BY_RTX[reason]}"
    with pytest.raises(ConversionError, match=f"net.py:1: .*{reason}"):
        fixed(graph, disable=NO_RULES, target="tensorrt-rtx")
    monkeypatch.setattr(capabilities, "rejection", lambda node, target: None)
    with pytest.raises(ConversionError, match="TensorRT-RTX"):
        fixed(graph, disable=NO_RULES, target="tensorrt-rtx", build=True)


@pytest.mark.parametrize(
    ("graph", "accepted_by"),
    [
        ("(int32[2] x) => (int32[2] y) { y = Pow(x, x) }", "tensorrt-rtx"),
        ("(float[4] x) => (int64[] y) { y = NonZero(x) }", "tensorrt"),
    ],
)
def test_portable_is_what_every_backend_takes(graph, accepted_by):
    fixed(f"g {graph}", disable=NO_RULES, target=accepted_by)
    with pytest.raises(ConversionError, match="has no"):
        fixed(f"g {graph}", disable=NO_RULES)


def test_an_operator_that_nobody_has_read_is_warned_of_at_its_line(tmp_path):
    onnx.save(parse("g (float[4] x) => (float[4] y) { a = Relu(x) b = Novel(a) y = Novel(b) }"), tmp_path / "net.onnx")
    graph = read_graph(tmp_path / "net.onnx").graph
    assert capabilities.unread_operators(graph) == {"Novel"}
    (warning,) = capabilities.unread_warnings(graph)
    assert "Novel" in warning.message and warning.where.line == 2


def test_every_row_names_operators_of_onnx():
    names = {name for limit in capabilities.LIMITS for name in limit.operators.split()} - {"*"}
    assert not {name for name in names | operators.READ if not onnx.defs.has(name)} - {"Swish", "TensorScatter"}
