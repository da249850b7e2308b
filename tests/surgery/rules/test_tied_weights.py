"""A weight that serves two layers is stored once, in the graph and in the engine."""

import numpy as np
import onnx
import pytest
from torch import nn

from pth2trt.pipeline.precision.measure.share import precision_of
from support.convert import convert
from support.graphs import fixed
from support.precisions import normal, typed

WORDS, WIDTH = 16385, 64
"""An odd number of words, as GPT-2 has."""
FP32_BYTES = WORDS * WIDTH * 4
DIMS = {"n": (2, 4, 8)}
HEAD = """g (int64[n] ids) => (float[n,words] y) {
    rows = Gather(table, ids) x = Tanh(rows) turned = Transpose<perm=[1,0]>(table) y = MatMul(x, turned) }"""


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        return self.head(self.embedding(ids).tanh())


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_an_embedding_that_is_also_the_last_layer(exporter):
    inputs = {"ids": {"shape": [2, "n"], "dtype": "int64", "range": [0, WORDS - 1]}}
    result = convert(LanguageModel().eval(), inputs, DIMS, export={"exporter": exporter})
    result.assert_right_at({"n": 5})
    for file in (result.fixed_path, result.fixed_path.with_name("model.fp32.engine")):
        assert 1 < file.stat().st_size / FP32_BYTES < 1.3


def head(folder, precision, last_layer=None, **sections):
    ranges = {"ids": (0, WORDS - 1)}
    model = fixed(HEAD, DIMS, constants={"table": normal(WORDS, WIDTH, scale=0.3)}, ranges=ranges).model
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    del model.graph.initializer[:]
    if last_layer:
        product = next(node for node in model.graph.node if node.op_type == "MatMul")
        sections["calibration"] = {"keep": {f"node_{product.output[0]}": last_layer}}
    return typed(folder, precision, onnx.printer.to_text(model.graph), constants, DIMS, ranges=ranges, **sections)


def precisions(result):
    return {node.op: precision_of(node) for node in result.nodes.values()}


@pytest.mark.parametrize(("keep", "precision", "share"), [(None, "fp16", 0.5), ("fp32", "fp32", 1)])
def test_in_fp16_also_if_the_last_layer_stays_in_fp32(tmp_path, keep, precision, share):
    result = head(tmp_path, "fp16", keep)
    assert result.check.status == "passed"
    assert precisions(result)["MatMul"] == precision
    result.build()
    for file in (result.path, result.path.with_suffix(".engine")):
        assert share < file.stat().st_size / FP32_BYTES < share + 0.3


def test_int8_quantises_the_layer_and_keeps_the_table_in_fp16(tmp_path):
    result = head(tmp_path, "int8", data={"ids": np.random.default_rng(0).integers(WORDS, size=64)})
    assert {"Gather": "fp16", "MatMul": "int8"}.items() <= precisions(result).items()
    assert "Transpose" not in result.ops
    result.build()


def test_a_padded_table_is_still_indexed_from_its_own_end():
    text = "g (int64[n] ids) => (float[] y) { x = Gather(table, ids) y = Gemm<transB=1>(x, table, bias) }"
    constants = {"table": normal(301, 64), "bias": normal(301)}
    feeds = [{"ids": np.array([-1, 300, -301, 0])}]
    result = fixed(text, DIMS, constants=constants, ranges={"ids": (0, 300)}, feeds=feeds)
    assert [list(tensor.dims) for tensor in result.model.graph.initializer if len(tensor.dims) == 2] == [[304, 64]]


def matrices(nodes, **constants):
    result = fixed(f"g (float[n,128] x) => (float[] y) {{ {nodes} }}", DIMS, constants=constants)
    return sum(len(tensor.dims) == 2 for tensor in result.model.graph.initializer), result.ops["Transpose"]


def test_a_layer_that_is_called_twice_is_stored_once_and_needs_no_transpose():
    twice = "a = Transpose(w) h = MatMul(x, a) t = Tanh(h) b = Transpose(w) y = MatMul(t, b)"
    assert matrices(twice, w=normal(128, 128)) == (1, 0)


def test_only_matrices_that_are_equal_throughout_are_shared():
    chain, first = "h = MatMul(x, a) t = Tanh(h) y = MatMul(t, b)", normal(128, 128)
    almost = first.copy()
    almost[100, 3] += 1
    found = [matrices(chain, a=first, b=second) for second in (first, first.T, almost, almost.T)]
    assert found == [(1, 0), (1, 1), (2, 0), (2, 0)]
