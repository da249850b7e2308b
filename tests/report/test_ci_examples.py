"""The action and the example pipelines are linted, and their jobs are run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import planted_faults
from support.ci_runners import LIGHT, Job
from support.command_line import PROJECT, Repo
from support.requirements import LIGHT_INSTALL

ON_PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
SERVICES = [Job.run_github, Job.run_gitlab]
LIBRARY = """\
project = {name = "own-dependency", version = "1"}
build-system = {requires = ["hatchling"], build-backend = "hatchling.build"}
"""
STATEFUL = """\
import torch
from own_dependency import WIDTH


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(WIDTH, WIDTH)
        self.register_buffer("total", torch.arange(float(WIDTH)))

    def forward(self, x):
        rows = self.head(x)[x[:, 0] > 0]
        self.total = self.total + rows.sum(0)
        return self.total * 2
"""
STATEFUL_CONFIG = """\
model: {factory: net.py:Net}
inputs:
  x: [n, 16]
dims:
  n: {min: 1, opt: 4, max: 8}
state: auto
triton: {version: 3}
"""


def test_actionlint_passes_the_workflow_against_the_action(program, tmp_path):
    for folder in (".git", ".github/workflows", "third_party/pth2trt"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(PROJECT / "action.yml", tmp_path / "third_party/pth2trt")
    workflow, text = tmp_path / ".github/workflows/engines.yml", (PROJECT / "examples/ci/github.yml").read_text()

    def lint(text):
        workflow.write_text(text)
        return subprocess.run([program("actionlint"), "-oneline"], cwd=tmp_path, capture_output=True, text=True)

    assert (lint(text).returncode, lint(text).stdout) == (0, "")
    assert "require-gpus" in lint(text.replace("require-gpu:", "require-gpus:")).stdout


def test_the_light_requirements_are_the_projects_own():
    assert set(LIGHT) == {requirement for requirement in LIGHT_INSTALL if not requirement.marker}


def run_action(repo, exits, **inputs):
    job = Job(repo, ON_PATH, repo.path)
    outputs = job.action({"install": "false", **inputs})
    assert job.exit_code == exits, job.log
    return outputs


def test_the_action_names_its_artifact_for_the_backend_and_gpu(repo):
    outputs = run_action(repo, 0, target="build/model", precision="fp32")
    tag = repo.manifest["engines"]["fp32"]["runtime"]["tag"]
    assert outputs == {"folder": str(repo.out), "artifact-name": f"model-fp32-{tag}"}
    assert "tensorrt" in tag and "sm" in tag and (repo.path / "pth2trt.junit.xml").exists()


def test_the_action_keeps_the_exit_code_and_takes_names_as_text(repo):
    assert run_action(repo, 2, target="a b; touch $(echo made).yaml")["folder"] == ""
    assert not (repo.path / "made.yaml").exists()


def test_the_action_packages(repo):
    assert run_action(repo, 0, command="package", layout="cpp") == {"folder": str(repo.out / "cpp")}
    assert (repo.out / "cpp/model.hpp").exists()
    assert run_action(repo, 2, command="package", precision="fp16")["folder"] == ""


@pytest.mark.parametrize(
    "inputs", [{"command": "package", "layout": "force"}, {"install": "lite"}, {"install": "light", "extras": "dev"}]
)
def test_the_action_refuses_a_wrong_input(tmp_path, inputs):
    assert run_action(Repo(tmp_path), 2, **inputs) == {}


def names_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def run_pipeline(run, repo):
    """The second job has a GPU's stand-in, and neither PyTorch nor the model."""
    artifacts, there = repo.path.with_name("artifacts"), Repo(repo.path.with_name("gpu"))
    first = run(Job.on_a_new_runner(repo, artifacts, has_pytorch=True), "graphs")
    assert first.exit_code == 0, first.log
    gpu = planted_faults.environment()
    return run(Job.on_a_new_runner(there, artifacts, has_pytorch=False, env=gpu), "engines")


def test_the_workflow_makes_a_triton_repository_from_the_few_files_that_it_uploads(repo, on_rtx):
    repo.out.rename(repo.path / "graphs")  # as its cache would bring it
    job = run_pipeline(Job.run_github, repo)
    assert job.exit_code == 0, job.log
    assert names_in(job.artifacts / "graphs") == ["model.fp16.onnx", "model.manifest.json", "model.references.npz"]
    (served,) = job.artifacts.glob("model-fp16-tensorrt-*-l4")
    assert (served / "model/1/model.plan").read_bytes() == (job.repo.path / "graphs/model.fp16.engine").read_bytes()
    checks = json.loads((job.repo.path / "graphs/model.manifest.json").read_text())["checks"]
    assert [check["status"] for check in checks if check["name"] == "engine"] == ["passed"]
    assert names_in(job.artifacts / "reports-l4") == ["model.report.html", "pth2trt.junit.xml"]


@pytest.mark.slow
@pytest.mark.parametrize("run", SERVICES)
def test_a_model_with_a_dependency_and_state_goes_through(tmp_path, on_rtx, run):
    repo = Repo(tmp_path / "repo")
    files = {"net.py": STATEFUL, "model.yaml": STATEFUL_CONFIG, "requirements.txt": "./library\n"}
    files |= {"library/pyproject.toml": LIBRARY, "library/own_dependency/__init__.py": "WIDTH = 16\n"}
    for name, text in files.items():
        (repo.path / name).parent.mkdir(parents=True, exist_ok=True)
        (repo.path / name).write_text(text)
    job = run_pipeline(run, repo)
    assert job.exit_code == 0, job.log
    uploaded = set(names_in(job.artifacts / "graphs"))
    assert "model.fp16.tensorrt.onnx" in uploaded and not {"model.onnx", "model.fixed.onnx"} & uploaded
    (first,) = job.artifacts.rglob("model/initial_state/0.bin")
    assert np.fromfile(first, np.float32).tolist() == list(range(16))
    assert (first.parents[1] / "3/model.plan").exists()


@pytest.mark.slow
@pytest.mark.parametrize("run", SERVICES)
def test_the_reports_are_kept_after_a_refusal(repo, run):
    repo.edit("net.py", "activate(self.conv(image))", "self.conv(image + torch.rand_like(image))")
    job = run(Job.on_a_new_runner(repo, repo.path.with_name("artifacts"), has_pytorch=True), "graphs")
    assert job.exit_code == 1, job.log
    (page,), (junit,) = job.artifacts.rglob("model.failed/model.report.html"), job.artifacts.rglob("*junit.xml")
    assert "net.py" in page.read_text() and "<failure" in junit.read_text()
