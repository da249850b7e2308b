"""`init` on a model that gives other results for the same input."""

import onnx
import pytest

from pth2trt.pipeline.config import load_config
from pth2trt.pipeline.tools.init import write_config
from support.graphs import parse

NET = """
import torch

class Net(torch.nn.Module):
    def __init__(self, keeps, draws):
        super().__init__()
        self.cell, self.keeps, self.draws, self.hidden = torch.nn.Linear(4, 4), keeps, draws, None

    def forward(self, x):
        self.cached = torch.arange(4.0)
        y = self.cell(x) + self.cached + torch.randn_like(x) * self.draws
        if self.keeps:
            y = self.hidden = y if self.hidden is None else y + self.hidden.view_as(y)
        return y
"""


@pytest.mark.parametrize("draws", [False, True])
@pytest.mark.parametrize("keeps", [False, True])
def test_it_writes_the_keys_and_keeps_the_batch_dynamic(tmp_path, keeps, draws):
    (tmp_path / "repeating.py").write_text(NET)
    source, target = f"{tmp_path}/repeating.py:Net", tmp_path / "model.yaml"
    warnings = write_config(source, target, kwargs=[f"keeps={keeps}", f"draws={draws}"]).warnings
    config = load_config(target)
    assert (config.state, config.export.noise) == ("auto" if keeps else None, "input" if draws else None)
    assert config.profile.inputs[0].shape == ("batch", 4)
    assert sum("`state: auto`" in w.message or "`noise: input`" in w.message for w in warnings) == keeps + draws


def test_an_onnx_file_that_draws_gets_the_key(tmp_path):
    onnx.save(parse("g (float[n,4] x) => (float[n,4] y) { y = RandomNormalLike (x) }"), tmp_path / "voice.onnx")
    write_config(str(tmp_path / "voice.onnx"), tmp_path / "model.yaml")
    assert load_config(tmp_path / "model.yaml").export.noise == "input"
