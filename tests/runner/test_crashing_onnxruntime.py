"""`build` and `verify` on a machine where ONNX Runtime ends its process, as on a Jetson Orin with cores offline."""

import json
import os

import pytest

from support import planted_faults

AT_IMPORT = "import os\nos.write(2, b'Assertion __n < this->size() failed\\n')\nos.abort()\n"
REAL = """\
import atexit, os, sys, traceback
path = sys.path.copy()
sys.path.remove(os.path.dirname(os.path.dirname(__file__)))
del sys.modules["onnxruntime"]
import onnxruntime
sys.path[:] = path
"""
AT_EXIT = REAL + "atexit.register(os.abort)\n"
# The stand-in for the GPU is ONNX Runtime too, and is spared.
AT_SESSION = (
    REAL
    + """\
start = onnxruntime.InferenceSession.__init__
def crash(*arguments, **keywords):
    if not any("simulated_gpu" in frame.filename for frame in traceback.extract_stack()):
        os.abort()
    start(*arguments, **keywords)
onnxruntime.InferenceSession.__init__ = crash
"""
)


@pytest.fixture
def crashing(tmp_path):
    def environment(source, base=os.environ):
        (tmp_path / "site/onnxruntime").mkdir(parents=True, exist_ok=True)
        (tmp_path / "site/onnxruntime/__init__.py").write_text(source)
        return {**base, "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), base.get("PYTHONPATH", "")])}

    return environment


def checks_of(done):
    (model,) = json.loads(done.stdout)["models"]
    return {check["name"]: check for check in model["checks"]}


@pytest.mark.parametrize("source", [AT_IMPORT, AT_EXIT], ids=["import", "exit"])
def test_verify_goes_on_and_says_what_it_could_not_check(repo, crashing, source):
    before = repo.statuses()
    checks = checks_of(repo.run("verify", repo.out, "--json", env=crashing(source)))
    assert [checks[name]["status"] for name in ("export", "fix", "profile")] == ["not_run", "not_run", "passed"]
    assert checks["export"]["summary"] == "ONNX Runtime crashes (SIGABRT) on this machine"
    assert repo.statuses()["export", "fp32"] == before["export", "fp32"] == "passed"


def test_the_engine_is_still_checked(repo, crashing, on_rtx):
    sound = crashing(AT_SESSION, planted_faults.environment())
    assert checks_of(repo.run("verify", repo.out, "--require-gpu", "--json", env=sound))["engine"]["status"] == "passed"
    faulty = crashing(AT_SESSION, planted_faults.environment(planted_faults.Fault("Conv")))
    assert checks_of(repo.run("verify", repo.out, "--json", env=faulty, exits=1))["engine"]["status"] == "failed"


def test_build_needs_it_only_to_write_a_new_precision(repo, crashing):
    environment = crashing(AT_IMPORT)
    assert repo.actions("build", repo.out, "--force", env=environment)["build.fp32"] == "made"
    told = repo.run("build", repo.out, "--fp16", env=environment, exits=3).stderr
    assert "ONNX Runtime crashes (SIGABRT) on this machine" in told and "__n < this->size()" in told


def test_offline_cores_are_named_with_their_remedy(crashing, monkeypatch, tmp_path):
    from pth2trt.pipeline.graph import cpu_trial

    (tmp_path / "offline").write_text("8-11\n")
    monkeypatch.setattr(cpu_trial, "_OFFLINE_CORES", tmp_path / "offline")
    crashing(AT_IMPORT)
    monkeypatch.syspath_prepend(tmp_path / "site")
    failure = cpu_trial.onnxruntime_failure.__wrapped__()
    assert "cores 8-11 are offline" in failure.notes[-1] and "nvpmodel" in failure.help
