"""A model that is already int8 becomes Q/DQ, or is told what to give instead."""

import numpy as np
import pytest
import torch
from torch import nn

from pth2trt.pipeline.config.reading import load_config
from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.export import export_model
from support.convert import convert, exported, module_of

pytestmark = pytest.mark.filterwarnings("ignore")
quantization = pytest.importorskip("torch.ao.quantization")
ROWS, DIMS = {"x": ["n", 4]}, {"n": (1, 2, 4)}


def test_a_trained_model_keeps_its_scales_before_and_after_convert():
    torch.manual_seed(0)
    model = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 3), nn.Flatten(), quantization.DeQuantStub())
    model.qconfig = quantization.get_default_qat_qconfig()
    prepared = quantization.prepare_qat(model)
    prepared(torch.randn(32, 4))
    assert exported(quantization.convert(prepared.eval()), ROWS, DIMS).ops["DequantizeLinear"]
    assert exported(prepared.apply(quantization.disable_observer), ROWS, DIMS).ops["DequantizeLinear"]


def test_int8_kernels_that_no_exporter_takes_are_told_what_to_give(tmp_path):
    model = quantization.quantize_dynamic(nn.Sequential(nn.ReLU(), nn.Linear(4, 3)))
    config = tmp_path / "model.yaml"
    config.write_text("inputs: {x: [2, 4]}\nmodel: {file: int8.pt}\n")
    config.with_name("int8.pt").touch()
    with pytest.raises(ConversionError, match=r"(?s)model.yaml:2.*own int8 kernels.*1 \(Linear\).*precision: int8"):
        export_model(load_config(config), tmp_path / "model.onnx", tmp_path / "references.npz", model)


def test_the_operators_of_convert_pt2e_keep_their_range():
    pytest.importorskip("torch.ao.quantization.fx._decomposed")
    operators, weight = torch.ops.quantized_decomposed, torch.arange(-6, 6, dtype=torch.int8).reshape(3, 4)

    def linear(x):
        levels = (0.125, 0, -64, 63, torch.int8)
        x = operators.dequantize_per_tensor(operators.quantize_per_tensor(x, *levels), *levels)
        scales, zeros = torch.tensor([0.5, 0.25, 1]), torch.zeros(3, dtype=torch.int64)
        return x @ operators.dequantize_per_channel(weight, scales, zeros, 0, -127, 127, torch.int8).T

    result = convert(module_of(linear), ROWS, DIMS)
    assert result.ops["QuantizeLinear"] == 1
    result.assert_right_at({"x": np.array([[-12, 0.3, 7, 15]], np.float32)})
