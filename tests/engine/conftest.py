import pytest

from pth2trt.pipeline import trt
from pth2trt.pipeline.gpu import find_gpu
from support.simulated_gpu import simulate


@pytest.fixture
def on_rtx():
    """For tests of what TensorRT-RTX takes and says. One process loads one backend."""
    if trt.choose_backend("auto") != trt.RTX:
        pytest.skip("this machine builds with classic TensorRT")


@pytest.fixture
def no_gpu():
    if find_gpu():
        pytest.skip("needs a machine with no GPU")


@pytest.fixture(params=["simulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Runs a test twice: on the GPU, and with ONNX Runtime in its place."""
    if request.param == "simulated":
        request.getfixturevalue("on_rtx")
        simulate(monkeypatch)
    return request.param
