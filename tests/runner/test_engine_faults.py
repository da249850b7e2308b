"""`build` where there is a GPU. The GPU is the stand-in, with planted faults; the builder is real."""

import json
import subprocess
import sys

import pytest

from support.planted_faults import Fault, environment

pytestmark = pytest.mark.usefixtures("on_rtx")

FUSED = Fault("Relu", fused_with=("Conv",))
LOAD = """
import numpy, pth2trt
x = numpy.load("build/model/model.references.npz")
result = pth2trt.load("build/model")(x["0/inputs/0"])
assert list(result) == ["scores"]
numpy.testing.assert_allclose(result["scores"], x["0/outputs/0"], rtol=1e-4)
"""


@pytest.fixture
def gpu_with(tmp_path):
    return lambda *faults: environment(*faults, graphs=tmp_path)


def cures(repo):
    return repo.manifest["engines"]["fp32"].get("cures", [])


def test_build_checks_an_engine_that_is_up_to_date_once(repo):
    assert repo.actions("build", "model.yaml", env=environment())["build.fp32"] == "checked"
    assert repo.statuses()["engine", "fp32"] == "passed"
    assert repo.actions("build", "model.yaml", env=environment())["build.fp32"] == "up to date"


def test_a_machine_with_no_gpu_does_not_forget_that_an_engine_failed(repo, no_gpu):
    repo.run("verify", "model.yaml", env=environment(FUSED), exits=1)
    assert "engine check not run" in repo.run("verify", "model.yaml").stdout
    assert repo.statuses()["engine", "fp32"] == "failed"


def test_a_wrong_engine_is_mended_from_the_folder_alone_and_stays_so(repo, gpu_with):
    for name in ("net.py", "weights.safetensors"):
        (repo.path / name).unlink()
    env = gpu_with(FUSED)
    done = repo.run("build", repo.out, "--force", env=env)
    assert "is mended by breaking the fusion before Relu" in done.stderr and "return x.relu()" in done.stderr
    assert "mended at pipeline.py:2" in done.stdout
    (cure,) = cures(repo)
    assert (cure["cure"], cure["operators"], cure["outputs"]) == ("barrier", ["Conv", "Relu"], [])
    assert {"model.fp32.mended.onnx", "model.fp32.fault.onnx", "model.fp32.fault.npz"} <= repo.files().keys()
    repo.assert_manifest_is_true()

    (model,) = json.loads(repo.run("verify", repo.out, "--require-gpu", "--json", env=env).stdout)["models"]
    assert model["checks"][-1]["figures"]["cures"] == ["breaking the fusion before Relu"]
    assert repo.actions("build", repo.out, env=env)["build.fp32"] == "up to date"

    repo.run("build", repo.out, "--force", env=gpu_with())
    assert not cures(repo) and "model.fp32.mended.onnx" not in repo.files()


@pytest.mark.parametrize(
    ("effect", "symptom"), [("hang", "hangs"), pytest.param("crash", "crashed (SIGABRT)", marks=pytest.mark.slow)]
)
def test_an_engine_that_hangs_or_crashes_fails_verify_and_build_mends_it(repo, effect, symptom):
    repo.configure("verify: {timeout: 5}")
    env = environment(Fault("Relu", effect, fused_with=("Conv",), rows=1))
    said = repo.run("verify", "model.yaml", env=env, exits=1).stderr
    assert f"at batch=1, the engine {symptom}" in said and "pth2trt build --precision fp32" in said
    assert repo.statuses()["engine", "fp32"] == "failed"
    assert repo.actions("build", "model.yaml", env=env)["export"] == "up to date"
    assert [symptom in cure["symptom"] for cure in cures(repo)] == [True]


def test_an_added_output_is_hidden_by_load_and_listed_for_triton(repo, gpu_with):
    env = gpu_with(Fault("Mul", fused_with=("ReduceMean",), through_anything=True))
    assert "changes the engine's outputs" in repo.run("build", repo.out, "--force", env=env).stderr
    ((added,),) = (cure["outputs"] for cure in cures(repo))
    assert repo.start("-c", LOAD, program=[sys.executable], env=env, stderr=subprocess.STDOUT).wait() == 0
    repo.run("package", repo.out, "--triton", "--to", "models")
    assert f'name: "{added["name"]}"' in (repo.path / "models/model/config.pbtxt").read_text()


def test_with_no_cure_the_folder_is_left_alone_and_the_evidence_kept(repo):
    before = repo.files()
    said = repo.run("build", "model.yaml", env=environment(Fault("ReduceMean")), exits=1).stderr
    assert "net.py:22" in said and "model.fp32.fault.onnx shows it with ReduceMean" in said
    assert repo.files() == before
    assert (repo.out / "model.failed/model.fp32.fault.npz").exists()
    repo.run("build", "model.yaml", env=environment())
    assert not (repo.out / "model.failed").exists()
