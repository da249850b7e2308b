import argparse
from pathlib import Path

import onnx
import pytest
import torch

from pth2trt.pipeline.capture.loading import load_model
from pth2trt.pipeline.config import load_config
from pth2trt.pipeline.config.profile import Dim
from pth2trt.pipeline.config.user_code import resolve
from pth2trt.pipeline.export import export_model
from pth2trt.pipeline.tools.init import write_config
from support.repos import refusal

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
NETS = """
import torch
from torch import nn

class Digits(nn.Module):
    def __init__(self, classes=10, width=2):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(1, width, 3), nn.Linear(width * 26 * 26, classes)
    def forward(self, image, temperature=1.0):
        return {"logits": self.fc(self.conv(image).flatten(1)) / temperature}

class Deep(nn.Sequential):
    def __init__(self, depth):
        super().__init__(*(nn.Linear(4, 4) for _ in range(depth)))

class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.eyes, self.words, self.extra = nn.Conv2d(3, 4, 1), nn.Embedding(50, 4), nn.Linear(7, 4)
    def forward(self, photo, tokens, attention_mask, features, steps: int):
        text = (self.words(tokens) * attention_mask[..., None]).sum(1)
        return self.eyes(photo).mean((2, 3)) + text + steps * self.extra(features)

class OneAtATime(nn.Linear):
    def forward(self, x):
        return super().forward(x).view(self.out_features)

class Fussy(nn.Module):
    def forward(self, x):
        return x.view(5, 7)
"""


@pytest.fixture
def init(repo, monkeypatch):
    monkeypatch.chdir(repo.folder)
    repo.write("nets.py", NETS)

    def run(source, target="model.yaml", **options):
        warnings = write_config(source, Path(target), force=True, **options).warnings
        return load_config(target), " ".join(warning.message for warning in warnings)

    return run


def shapes(config):
    return {spec.name: spec.shape for spec in config.profile.inputs}


def test_the_config_of_a_factory_and_checkpoint_exports(repo, init):
    torch.save(resolve("nets.py:Digits", repo.folder)(classes=3, width=4).state_dict(), repo / "runs/best.pth")
    config, warnings = init("nets.py:Digits", "deploy/digits.yaml", weights="runs/best.pth")
    assert (config.model.factory, config.model.weights) == ("../nets.py:Digits", "../runs/best.pth")
    assert config.model.kwargs == {"classes": 3, "width": 4}
    assert shapes(config) == {"image": ("batch", 1, 28, 28)} and not warnings
    assert "# outputs: [logits]" in (repo / "deploy/digits.yaml").read_text()
    assert export_model(config, repo / "m.onnx", repo / "m.npz").check.status == "passed"


def test_stored_settings_and_a_choice_of_weights(repo, init):
    model, ema = (resolve("nets.py:Deep", repo.folder)(3).state_dict() for _ in range(2))
    torch.save({"model": model, "ema": ema, "args": argparse.Namespace(depth=3, lr=1e-3)}, repo / "w.pth")
    config, warnings = init("nets:Deep", weights="w.pth")
    assert config.model.kwargs == {"depth": 3} and "`weights_key` takes ema" in warnings
    assert torch.equal(load_model(config).model[2].bias, ema["2.bias"])


def test_each_input_gets_the_shape_of_the_layer_that_it_enters(init):
    config, warnings = init("nets.py:Mixed")
    assert shapes(config) == {
        "photo": ("batch", 3, "height", "width"),
        "tokens": ("batch", "length"),
        "attention_mask": ("batch", "length"),
        "features": ("batch", 7),
    }
    assert config.profile.inputs[1].range == (0, 49)
    assert config.model.call == {"steps": 1} and "steps" in warnings


def test_a_batch_that_the_model_cannot_vary_stays_fixed(init):
    config, _ = init("nets.py:OneAtATime", kwargs=["in_features=6", "out_features=2"])
    assert shapes(config) == {"x": (1, 6)}


def test_shapes_that_cannot_be_guessed(init):
    assert "no guess at the inputs worked" in init("nets.py:Fussy")[1]
    config, warnings = init("nets.py:Fussy", shapes=["7x5:long"])
    assert shapes(config) == {"x": (7, 5)} and config.profile.inputs[0].dtype == "int64" and not warnings
    assert "nets.py:29: forward raised" in refusal(init, "nets.py:Fussy", shapes=["x=2x2"])


def test_torchscript(repo, init):
    torch.jit.trace(torch.nn.Conv1d(5, 2, 3), torch.ones(1, 5, 9)).save(repo / "m.ts")
    assert shapes(init("m.ts")[0]) == {"input": ("batch", 5, 256)}


def test_an_exported_program_gives_its_own_ranges(repo, init):
    dynamic = [{1: torch.export.Dim("n", min=3, max=12)}]
    program = torch.export.export(torch.nn.Linear(4, 2), (torch.ones(2, 5, 4),), dynamic_shapes=dynamic)
    torch.export.save(program, repo / "m.pt2")
    config, _ = init("m.pt2")
    assert shapes(config) == {"input": (2, "size0", 4)} and config.profile.dims == {"size0": Dim(3, 5, 12)}


def test_onnx(repo, init):
    text = '<ir_version: 9, opset_import: ["": 20]> g (int64[n,4] "in: 0") => (int64[n,4] y) { y = Neg("in: 0") }'
    onnx.save(onnx.parser.parse_model(text), repo / "m.onnx")
    config, warnings = init("m.onnx")
    assert shapes(config) == {"in: 0": ("n", 4)} and config.profile.inputs[0].dtype == "int64" and "guesses" in warnings
    assert shapes(init("m.onnx", shapes=["2x4"])[0]) == {"in: 0": (2, 4)}


def test_bad_arguments_write_nothing(repo, init):
    assert "nets.py:NAME" in refusal(init, "nets.py")
    assert "there is no file" in refusal(init, "gone.onnx")
    assert "KEY=VALUE" in refusal(init, "nets.py:Deep", kwargs=["3"])
    assert "--shape takes" in refusal(init, "nets.py:Digits", shapes=["1x-1"])
    assert "'depth'" in refusal(init, "nets.py:Deep")
    assert not (repo / "model.yaml").exists()
    repo.write("model.yaml", "mine")
    assert "already exists" in refusal(write_config, "nets.py:Digits", Path("model.yaml"))
    assert (repo / "model.yaml").read_text() == "mine"
