"""`pth2trt doctor`, on this machine and on machines that are described to it."""

import json
import os
from dataclasses import asdict

import pytest

from pth2trt.pipeline.engine import trt
from pth2trt.pipeline.engine.gpu import Gpu
from pth2trt.pipeline.tools.doctor import Machine, cautions, conflicts, doctor, known_faults


def machine(capability="8.9", cuda="13.0", backend="tensorrt-rtx", packages=None, **facts):
    return Machine("3.10.12", "Linux", packages or {}, Gpu("a GPU", capability, 8 << 30, cuda), backend, **facts)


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
        (machine("8.7", backend="tensorrt", packages={"numpy": "2.2.6"}, jetson=True), "NumPy is 2.2.6", "numpy<2"),
        (machine(packages={"torch": "2.13.0"}, torchvision_needs="2.14.1"), "compiled for torch 2.14.1", "both"),
    ],
)
def test_each_bad_combination_has_its_remedy(described, problem, remedy):
    (found,) = problems(described)
    assert problem in found.message and remedy in found.help


@pytest.mark.parametrize(
    ("described", "reports"),
    [
        (machine("8.7", backend="tensorrt", packages={"tensorrt": "10.3.0"}), {4419, 4723, 4742, 4250, 4224}),
        (machine("12.0", packages={"tensorrt-cu13-libs": "10.16.1.11"}), {4551, 4513, 4853, 4813, 4837, 4758, 4773}),
        (machine("8.9", packages={"tensorrt-cu13-libs": "10.16.1.11"}), {4551, 4513, 4853, 4813, 4758, 4773}),
        (machine(packages={"tensorrt-rtx": "1.7.1.116"}), set()),
    ],
)
def test_it_names_the_faults_of_this_release_and_gpu(described, reports):
    assert {int(note.split("/")[-1]) for fault in known_faults(described) for note in fault.notes} == reports


def test_given_a_model_it_names_only_the_faults_that_its_graph_meets(repo, tmp_path):
    (tmp_path / "tensorrt-10.3.0.dist-info").mkdir()
    (tmp_path / "tensorrt-10.3.0.dist-info/METADATA").write_text("Name: tensorrt\nVersion: 10.3.0\n")
    jetpack = {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    assert "known fault of TensorRT 10.3 to 10.4: a transformer" in repo.run("doctor", env=jetpack).stdout
    manifest = repo.manifest
    manifest["settings"]["build"] = {"profiles": [{"batch": {"min": 1, "opt": 1, "max": 1}}]}
    repo.manifest_path.write_text(json.dumps(manifest))
    (fault,) = json.loads(repo.run("doctor", "--model", "model.yaml", "--json", env=jetpack).stdout)["faults"]
    assert "several profiles" in fault["message"]
