"""The action and the example pipelines are linted, and their shell lines are run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.command_line import PROJECT

ACTION = yaml.safe_load((PROJECT / "action.yml").read_text())
ON_PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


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


def run_action(repo, exits, **inputs):
    step = ACTION["runs"]["steps"][-1]
    values = {name: entry["default"] for name, entry in ACTION["inputs"].items()} | inputs
    env = {name: values[expression.strip("${} ").removeprefix("inputs.")] for name, expression in step["env"].items()}
    env |= {"RUNNER_TEMP": str(repo.path), "GITHUB_OUTPUT": str(repo.path / "outputs"), **ON_PATH}
    repo.run("-c", step["run"], program=["bash", "-e", "-o", "pipefail"], env=env, exits=exits)
    return dict(line.split("=", 1) for line in (repo.path / "outputs").read_text().splitlines())


def test_the_action_names_its_artifact_for_the_backend_and_gpu(repo):
    outputs = run_action(repo, 0, target="build/model", precision="fp32")
    tag = repo.manifest["engines"]["fp32"]["runtime"]["tag"]
    assert outputs == {"folder": str(repo.out), "artifact-name": f"model-fp32-{tag}"}
    assert "tensorrt" in tag and "sm" in tag and (repo.path / "pth2trt.junit.xml").exists()


def test_the_action_keeps_the_exit_code_and_takes_names_as_text(repo):
    assert run_action(repo, 2, target="a b; touch $(echo made).yaml")["folder"] == ""
    assert not (repo.path / "made.yaml").exists()


@pytest.mark.slow
def test_the_gitlab_jobs_run(repo):
    import numpy as np

    np.savez(repo.path / "samples.npz", image=np.random.default_rng(0).uniform(-1, 1, (64, 3, 8, 8)).astype("float32"))
    repo.configure("data: samples.npz")
    pipeline = yaml.safe_load((PROJECT / "examples/ci/gitlab.yml").read_text())
    repo.run("-ec", "\n".join(pipeline["graphs"]["script"]), program=["sh"], env=ON_PATH)
    for source in repo.path.glob("*.*"):
        source.unlink()
    script = "\n".join(pipeline["engines"]["script"]).replace("--require-gpu", "")
    for precision in pipeline["engines"]["parallel"]["matrix"][0]["PRECISION"]:
        repo.run("-ec", script, program=["sh"], env={"PRECISION": precision, **ON_PATH})
        assert (repo.path / f"graphs/model.{precision}.engine").exists() and (repo.path / "junit.xml").exists()
