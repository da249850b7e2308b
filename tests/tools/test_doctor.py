"""`pth2trt doctor`, on this machine and on machines that are described to it."""

import json
from dataclasses import asdict

import pytest

from pth2trt.pipeline.engine import trt
from pth2trt.pipeline.engine.gpu import Gpu
from pth2trt.pipeline.tools.doctor import Machine, cautions, conflicts, doctor


def machine(capability="8.9", cuda="13.0", backend="tensorrt-rtx", packages=None, **facts):
    return Machine("3.11", "Linux", packages or {}, Gpu("a GPU", capability, 8 << 30, cuda), backend, **facts)


def problems(described):
    return [*conflicts(described), *cautions(described)]


def test_it_shows_versions_and_what_can_be_done_here():
    result = doctor()
    assert result.exit_code == 0
    assert "polygraphy" in json.loads(json.dumps(asdict(result)))["machine"]["packages"]
    assert f"with {trt.load_backend(result.machine.backend)}" in result.text()
    assert result.abilities["run engines"].startswith("on " if result.machine.gpu else "no: ")


def test_with_no_tensorrt_it_exits_3_with_the_remedy(monkeypatch):
    monkeypatch.setattr(trt, "is_installed", lambda backend: False)
    result = doctor()
    assert result.exit_code == 3 and "pip install tensorrt-rtx" in result.text()


def test_a_sound_machine_has_no_problems():
    wheels = {"tensorrt-cu12-libs": "10.16.1.11", "tensorrt-cu12-bindings": "10.16.1.11", "torch": "2.14.1+cu130"}
    wheels["tensorrt-rtx-cu13-libs"] = "1.7.1"
    assert problems(machine("9.0", backend="tensorrt", packages=wheels, torchvision_needs="2.14.1")) == []
    assert problems(machine("12.1")) == []


@pytest.mark.parametrize(
    ("described", "problem", "remedy"),
    [
        (machine(cuda="12.4", packages={"tensorrt-rtx-cu13-libs": "1.7"}), "serves CUDA 12.4", "tensorrt-rtx-cu12"),
        (machine(packages={"tensorrt-cu12-libs": "10.3", "tensorrt-cu13-libs": "10.3"}), "a mix", "pip uninstall"),
        (machine(packages={"tensorrt-cu12-libs": "10.3", "tensorrt-cu12-bindings": "11.0"}), "a mix", "pip uninstall"),
        (machine(packages={"onnxruntime": "1", "onnxruntime-gpu": "1"}), "both installed", "install one"),
        (machine("9.0"), "does not list", "pip install tensorrt"),
        (machine("7.5"), "does not list", "compute_capabilities"),
        (machine("6.1", backend="tensorrt"), "too old", "7.5 or later"),
        (machine("8.7", backend=None, jetson=True), "JetPack", "--system-site-packages"),
        (machine(packages={"torch": "2.13.0"}, torchvision_needs="2.14.1"), "compiled for torch 2.14.1", "both"),
    ],
)
def test_each_bad_combination_has_its_remedy(described, problem, remedy):
    (found,) = problems(described)
    assert problem in found.message and remedy in found.help
