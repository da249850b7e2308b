"""`init` with no example: the sides that vary, what a checkpoint states, and models by name."""

import argparse

import pytest
import torch

from pth2trt.pipeline.capture.loading import load_model
from pth2trt.pipeline.config.profile import Dim
from pth2trt.pipeline.config.user_code import resolve
from support.recording import initialised, shapes
from support.repos import refusal

NETS = """
import torch, types
from torch import nn
from torch.nn import functional as F

class Skips(nn.Module):
    def __init__(self, factor, pads=False):
        super().__init__()
        self.conv, self.factor, self.pads = nn.Conv2d(3, 2, 3, padding=1), factor, pads
    def forward(self, x):
        if self.pads and (x.shape[2] % self.factor or x.shape[3] % self.factor):
            x = F.pad(x, (0, -x.shape[3] % self.factor, 0, -x.shape[2] % self.factor))
        x = self.conv(x)
        return x + F.interpolate(F.avg_pool2d(x, self.factor), scale_factor=self.factor)

def holder():
    return types.SimpleNamespace(net=Skips(2), other=Skips(2), name="no module")
"""


@pytest.fixture(autouse=True)
def in_repo(repo, monkeypatch):
    monkeypatch.chdir(repo.folder)
    repo.write("nets.py", NETS)


@pytest.mark.parametrize(("args", "step"), [(["1"], 1), (["8"], 8), (["16", "true"], 16)])
def test_the_step_is_the_finest_that_runs_on_one_path(args, step):
    config = initialised("nets.py:Skips", args=args)[0]["model"]
    assert shapes(config) == {"x": ("batch", 3, "height", "width")} and config.model.args[0] == step
    assert config.profile.dims["height"] == config.profile.dims["width"] == Dim(112, 224, 448, step)


def test_a_given_shape_stays():
    assert shapes(initialised("nets.py:Skips", args=["8"], shapes=["1x3x64x64"])[0]["model"]) == {"x": (1, 3, 64, 64)}


@pytest.mark.parametrize(
    ("stated", "sides"),
    [({"args": argparse.Namespace(img_size=96)}, (96, 96)), ({"config": {"input_size": [3, 64, 160]}}, (64, 160))],
)
def test_the_size_that_a_checkpoint_states(repo, stated, sides):
    torch.save({"model": resolve("nets.py:Skips", repo.folder)(8).state_dict(), **stated}, "w.pth")
    dims = initialised("nets.py:Skips", args=["8"], weights="w.pth")[0]["model"].profile.dims
    assert (dims["height"].opt, dims["width"].opt) == sides


def test_advice_names_flags_and_not_keys(repo):
    assert "go in --arg and --kwarg" in refusal(initialised, "nets.py:Skips")
    assert "in --module: net" in refusal(initialised, "nets.py:holder")
    assert "checkpoint in --weights" in initialised("nets.py:holder", modules=["net"])[1]
    torch.save(torch.nn.Linear(2, 2), "whole.pt")
    assert "pass --trust" in refusal(initialised, "whole.pt")


def test_a_timm_model_states_its_size_and_normalisation(repo):
    config = initialised("timm:test_vit", kwargs=["pretrained=false"])[0]["model"]
    assert shapes(config) == {"x": ("batch", 3, 160, 160)} and config.profile.inputs[0].range == (-1, 1)
    assert "mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]" in (repo / "model.yaml").read_text()
    assert initialised("timm:test_resnet", kwargs=["pretrained=false"])[0]["model"].profile.dims["height"].step == 32


def test_names_that_are_no_model(repo):
    assert "did you mean `resnet18`" in refusal(initialised, "timm:resnet_18")
    (repo / "empty").mkdir()
    assert "transformers cannot read" in refusal(initialised, "hf:empty")
    assert "after `hf:`" in refusal(initialised, "hf:")


def test_weights_fill_the_outermost_module_on_the_way_to_a_part(repo):
    state = {name: x + 1 for name, x in resolve("nets.py:holder", repo.folder)().net.state_dict().items()}
    torch.save(state, "w.pth")
    config = initialised("nets.py:holder", weights="w.pth", modules=["net.conv"])[0]["net.conv"]
    assert torch.equal(load_model(config).model.bias, state["conv.bias"])
    assert "several modules" in refusal(initialised, "nets.py:holder", weights="w.pth", modules=["net", "other"])
