"""Options and fixtures that all the tests share."""

import os
import shutil

import pytest

# Before anything imports a numerical library: the tests run in several processes.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# The tests' own failures are on purpose, and must not annotate the CI job that runs them.
os.environ.pop("GITHUB_ACTIONS", None)

pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, the tests marked gpu")
    parser.addoption("--require-programs", action="store_true", help="fail, not skip, where a program is missing")
    parser.addoption("--light-python", help="the interpreter of an install that has no PyTorch")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from pth2trt.pipeline.engine.gpu import find_gpu, why_no_gpu

        if not find_gpu():
            (pytest.fail if item.config.getoption("require_gpu") else pytest.skip)(f"needs a GPU: {why_no_gpu()}")


@pytest.fixture(scope="session")
def program(pytestconfig):
    """Finds a program by any of its names."""

    def find(*names):
        give_up = pytest.fail if pytestconfig.getoption("require_programs") else pytest.skip
        return next(filter(None, map(shutil.which, names)), None) or give_up(f"needs {names[0]}")

    return find


@pytest.fixture(scope="session")
def converted_once(tmp_path_factory):
    """A small model repo after `pth2trt run`, made once for all the test processes. Leave it as it is."""
    from filelock import FileLock

    from support.command_line import Repo

    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with FileLock(shared / "converted.lock"):
        repo = Repo(shared / "converted")
        if not repo.manifest_path.exists():
            repo.write_model().run("run", "model.yaml")
    return repo


@pytest.fixture
def repo(converted_once, tmp_path):
    """A copy of it at another path, to do anything with."""
    return converted_once.copy(tmp_path / "repo")


@pytest.fixture
def on_rtx():
    """For tests of what TensorRT-RTX takes and says. One process loads one backend."""
    from pth2trt.pipeline.engine import trt

    if trt.choose_backend("auto") != trt.RTX:
        pytest.skip("this machine builds with classic TensorRT")


@pytest.fixture
def no_gpu():
    from pth2trt.pipeline.engine.gpu import find_gpu

    if find_gpu():
        pytest.skip("needs a machine with no GPU")


@pytest.fixture(params=["simulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Runs a test twice: on the GPU, and with ONNX Runtime in its place."""
    if request.param == "simulated":
        from support.simulated_gpu import simulate

        request.getfixturevalue("on_rtx")
        simulate(monkeypatch)
    return request.param
