import numpy as np
import pytest

from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.graph import onnx_files
from pth2trt.pipeline.graph.files import write_graph
from pth2trt.pipeline.graph.floats import FP16
from pth2trt.pipeline.graph.passes import copy_document, run_pass, set_type, shared_cast
from pth2trt.pipeline.graph.shapes.declared import read_declared
from pth2trt.pipeline.graph.walking import all_tensors
from support.precisions import normal, save_graph

CHAIN = "g (float[n,256] x) => (float[n,256] y) { a = MatMul(x, u) Cast = Celu(a) y = Add(a, Cast) }"


@pytest.fixture
def document(tmp_path):
    save_graph(tmp_path / "g.onnx", CHAIN, {"u": normal(256, 256)})
    return read_declared(tmp_path / "g.onnx")


def test_a_copy_shares_mapped_weights_and_nothing_that_a_pass_edits(document, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_files, "EXTERNAL_DATA_ABOVE", 0)
    write_graph(document, tmp_path / "large.onnx")
    original = read_declared(tmp_path / "large.onnx")
    copy = copy_document(original)
    weight = copy.graph.nodes[0].inputs[1].array
    assert np.shares_memory(weight, original.graph.nodes[0].inputs[1].array)
    assert not weight.flags.owndata
    assert set(all_tensors(copy.graph)).isdisjoint(all_tensors(original.graph))


def test_new_nodes_are_shared_ordered_and_take_no_name_that_is_in_use(document):
    def round_inputs(node, op):
        if node.op in ("Celu", "Add"):
            node.inputs[0] = op.cast(shared_cast(op, node.inputs[0], FP16), np.float32)

    graph = document.graph
    named = {value: value.name for value in all_tensors(graph)}
    assert len(run_pass(graph, round_inputs)) == 3
    assert [node.op for node in graph.nodes] == ["MatMul", "Cast", "Cast", "Celu", "Cast", "Add"]
    assert all(value.name == name for value, name in named.items())
    assert len({value.name for value in all_tensors(graph)}) == len(all_tensors(graph))


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda node: set_type(node.outputs[0], FP16), "net.py:1: .* mixes float32 with float16"),
        (lambda node: set_type(node.inputs[0], np.dtype(bool)), "net.py:1: .* does not take bool"),
        (lambda node: node.inputs.__setitem__(0, node.body.outputs[0]), "depends on that node's own result"),
    ],
)
def test_a_pass_that_breaks_the_graph_is_caught(document, damage, fault):
    with pytest.raises(ConversionError, match=fault):
        run_pass(document.graph, lambda node, _: damage(node) if node.op == "MatMul" else None)
