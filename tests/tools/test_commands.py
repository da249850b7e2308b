"""The commands besides the stages are wired to their work. Its own tests lie with that work."""

import json

import pytest

from pth2trt.pipeline.engine.gpu import find_gpu
from support.command_line import Repo


def test_doctor(tmp_path):
    assert "TensorRT" in Repo(tmp_path).run("doctor").stdout


def test_explain(tmp_path):
    (entry,) = json.loads(Repo(tmp_path).run("explain", "fold-constants", "--json").stdout)
    assert entry["name"] == "fold-constants" and entry["description"]


@pytest.mark.skipif(bool(find_gpu()), reason="needs a machine with no GPU")
def test_bench_with_no_gpu_exits_3(repo):
    assert "GPU" in repo.run("bench", "model.yaml", exits=3).stderr


def test_package(repo):
    assert "one of --cpp and --triton" in repo.run("package", "model.yaml", exits=2).stderr
    written = repo.run("package", repo.out, "--triton", "--to", "served").stdout.splitlines()
    assert "served/model/config.pbtxt" in written and all((repo.path / file).is_file() for file in written)


@pytest.mark.slow
def test_init_writes_a_config_that_exports(repo):
    repo.run("init", "net.py:Net", "--weights", "weights.safetensors", "--shape", "1x3x8x8", "-o", "new.yaml")
    assert repo.actions("export", "new.yaml") == {"export": "made"}
