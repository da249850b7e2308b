import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from support.convert import exported

MODEL = """
<ir_version: 10, opset_import: ["": 20]>
choose (float[3] x) => (float[3] y) <float[3] scale = {1, 2, 3}, float zero = {0}> {
    total = ReduceSum <keepdims = 0> (x)
    positive = Greater(total, zero)
    shift = If (positive) <
        then_branch = up () => (float[3] ones) <float[3] ones = {1, 1, 1}> {},
        else_branch = down () => (float[3] twos) <float[3] twos = {2, 2, 2}> {}
    >
    scaled = Mul(x, scale)
    y = Add(scaled, shift)
}
"""


@pytest.mark.parametrize("external", [False, True])
def test_the_export_holds_every_weight_of_the_file(external, tmp_path):
    model = onnx.parser.parse_model(MODEL)
    for graph in (model.graph, *(attribute.g for attribute in model.graph.node[2].attribute)):
        for tensor in graph.initializer:  # only raw bytes can be stored outside
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external, size_threshold=0)
    runner = GraphRunner(exported(tmp_path / "m.onnx", {"x": [3]}).exported_path)
    assert runner.run({"x": np.ones(3, np.float32)})["y"].tolist() == [2, 3, 4]
    assert runner.run({"x": -np.ones(3, np.float32)})["y"].tolist() == [1, 0, -1]
