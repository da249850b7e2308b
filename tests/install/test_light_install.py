"""The output folder travels: to a machine with no PyTorch, model code, checkpoint or data."""

import shutil
from pathlib import Path

import pytest

from support.command_line import Repo
from support.environments import Environment
from support.requirements import LIGHT_INSTALL

OUTSIDE = {"PYTHONPATH": ""}
NO_TORCH = "try:\n import torch\nexcept ImportError as error:\n print(error)"


@pytest.fixture(scope="module")
def light_python(request, tmp_path_factory):
    if given := request.config.getoption("light_python"):
        return Path(given).absolute()
    environment = Environment(tmp_path_factory.mktemp("light"))
    environment.install(request.getfixturevalue("wheel"))
    for name in (*(requirement.name for requirement in LIGHT_INSTALL), "tensorrt-rtx"):
        environment.borrow(name)
    return environment.python


def test_build_and_verify_from_the_folder_alone(light_python, converted_once, tmp_path):
    there = Repo(tmp_path)
    shutil.copytree(converted_once.out, there.out, ignore=shutil.ignore_patterns(".*", "*.engine"))
    assert "No module named 'torch'" in there.run("-c", NO_TORCH, program=[light_python], env=OUTSIDE).stdout

    light = {"program": [light_python.with_name("pth2trt")], "env": OUTSIDE}
    actions = there.actions("build", there.out, "--fp16", "--precision", "fp32", **light)
    assert {stage for stage in actions if actions[stage] == "made"} == {"precision.fp16", "build.fp16", "build.fp32"}
    assert set(there.actions("verify", there.out, **light).values()) == {"checked"}
    assert there.statuses()["precision", "fp16"] == there.statuses()["profile", "fp16"] == "passed"
    there.assert_manifest_is_true()


def test_an_export_there_says_what_is_missing(light_python, repo):
    done = repo.run(
        "export", "model.yaml", "--force", exits=3, program=[light_python.with_name("pth2trt")], env=OUTSIDE
    )
    assert "needs PyTorch" in done.stderr and "`export` extra" in done.stderr
