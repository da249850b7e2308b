"""The replay with which `pth2trt.load` meets a new GPU. The faults are planted in the stand-in."""

import gc
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pth2trt
from pth2trt.pipeline.checks.check import Check
from pth2trt.pipeline.engine import gpu, trt
from pth2trt.pipeline.store.manifest import open_folder
from support import simulated_gpu
from support.engines import RELU, make_case
from support.planted_faults import VARIABLE, Fault, environment

pytestmark = pytest.mark.filterwarnings("error:.*has not been checked")

BEST = """g (float[n,4] x) => (float[3,4] rows) <int64[1] k = {3}, int64[1] last = {1}> {
    scores = ReduceMax<keepdims=0>(x, last)
    row = Unsqueeze(scores, last)
    best, places = TopK<axis=0>(row, k)
    flat = Squeeze(places, last)
    rows = Gather(x, flat)
}"""


@pytest.fixture(autouse=True)
def stand_in(monkeypatch, on_rtx):
    simulated_gpu.simulate(monkeypatch)


@pytest.fixture
def plant(monkeypatch):
    return lambda *faults: monkeypatch.setenv(VARIABLE, environment(*faults)[VARIABLE])


@pytest.fixture
def folder(tmp_path):
    return make_case(tmp_path, RELU, n=(1, 2, 4)).output_folder()


def calls_in_loading(folder, **options):
    clock = trt.cuda_runtime().handle
    before = clock.clock
    pth2trt.load(folder, **options).close()
    return clock.clock - before


def move_to(monkeypatch, name):
    monkeypatch.setattr(gpu, "_ask_driver", lambda: gpu.Gpu(name, "8.9", 1 << 30, "13.0"))


def edit_manifest(folder, edit):
    manifest = edit(open_folder(folder))
    (folder / manifest.file).write_text(manifest.text())


def test_one_call_is_made_the_first_time_on_each_gpu_and_release(folder, monkeypatch):
    manifest = (folder / "net.manifest.json").read_bytes()
    assert [calls_in_loading(folder), calls_in_loading(folder)] == [1, 0]
    move_to(monkeypatch, "another")
    assert [calls_in_loading(folder, check=False), calls_in_loading(folder), calls_in_loading(folder)] == [0, 1, 0]
    monkeypatch.setattr(trt.load_backend(trt.RTX).api, "__version__", "99")
    assert [calls_in_loading(folder), calls_in_loading(folder)] == [1, 0]
    assert (folder / "net.manifest.json").read_bytes() == manifest
    assert not trt.cuda_runtime().handle.blocks


def test_a_pass_is_that_of_one_engine(folder):
    assert calls_in_loading(folder) == 1
    make_case(folder, RELU.replace("Relu", "Tanh"), n=(1, 2, 4)).output_folder()
    assert calls_in_loading(folder) == 1


def test_a_result_in_the_manifest_serves_its_own_gpu_and_release(folder, monkeypatch):
    passed = Check("engine", "fp32", "passed", figures={"gpu": str(gpu.find_gpu())})
    edit_manifest(folder, lambda old: old.with_stage("build.fp32", old.stages["build.fp32"].with_check(passed)))
    assert calls_in_loading(folder) == 0
    with monkeypatch.context() as elsewhere:
        move_to(elsewhere, "another")
        assert calls_in_loading(folder) == 1
    monkeypatch.setattr(trt.load_backend(trt.RTX).api, "__version__", "99")
    assert calls_in_loading(folder) == 1


@pytest.mark.parametrize(
    ("effect", "told"), [("wrong", "is wrong .* relative error 2"), ("nan", "is wrong .* NaN"), ("refuse", "fails on")]
)
def test_a_faulty_engine_raises_each_time_and_says_what_to_do(folder, plant, effect, told):
    plant(Fault("Relu", effect))
    for _ in range(2):
        with pytest.raises(pth2trt.ConversionError, match=f"net.fp32.engine {told}") as refusal:
            pth2trt.load(folder)
    assert f"`pth2trt build {folder} --precision fp32` on this machine" in str(refusal.value)
    assert pth2trt.load(folder, check=False).outputs[0].name == "y"


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_fault_in_a_kernel_is_our_own_error(folder, plant):
    plant(Fault("Relu", "illegal"))
    with pytest.raises(pth2trt.ConversionError, match=r"net.fp32.engine fails on .* CUDA error 700"):
        pth2trt.load(folder)
    gc.collect()


def test_a_hang_raises_and_the_process_can_end(folder):
    edit_manifest(folder, lambda old: replace(old, settings={**old.settings, "verify": {"timeout": 3}}))
    script = "import sys, pth2trt; pth2trt.load(sys.argv[1])"
    command = ["env", *map("=".join, environment(Fault("Relu", "hang")).items()), sys.executable, "-c", script, folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "did not finish in 3 seconds" in done.stderr
    assert "engine hangs on simulated" in done.stderr and "pth2trt build" in done.stderr


def test_an_engine_that_agrees_with_its_graph_is_right(tmp_path):
    """As a low precision is that lies near its limit before any GPU has run it."""
    folder = make_case(tmp_path, RELU, lambda x: {"y": 1.1 * np.maximum(x, 0)}, n=(1, 2, 4)).output_folder()
    assert calls_in_loading(folder) > 1
    assert calls_in_loading(folder) == 0


@pytest.mark.parametrize("has_graph", [True, False])
def test_selected_items_may_come_in_another_order(tmp_path, plant, monkeypatch, has_graph):
    def in_another_order(x):
        return {"rows": x[np.argsort(-x.max(1))[[1, 0, 2]]]}

    folder = make_case(tmp_path, BEST, in_another_order, n=(6, 8, 12)).output_folder()
    if not has_graph:
        graph = (folder / "net.fp32.onnx").rename(folder / "elsewhere.onnx")
        monkeypatch.setattr(simulated_gpu, "graph_of", lambda _: graph)
    plant(Fault("ReduceMax"))
    with pytest.raises(pth2trt.ConversionError, match="is wrong"):
        pth2trt.load(folder)
    plant()
    assert (calls_in_loading(folder) == 1) == has_graph


def test_a_folder_that_cannot_be_written_is_checked_each_time(folder, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError  # the tests may run as root

    monkeypatch.setattr(Path, "mkdir", refuse)
    assert [calls_in_loading(folder), calls_in_loading(folder)] == [1, 1]


def test_without_its_references_it_loads_with_a_warning(folder):
    references = folder / "net.references.npz"
    document = json.loads((folder / "net.manifest.json").read_text())
    document["stages"]["export"]["artifacts"][references.name] = {"sha256": "0" * 64, "bytes": 1}
    (folder / "net.manifest.json").write_text(json.dumps(document))
    for _ in ("changed", "missing"):
        with pytest.warns(UserWarning, match="has not been checked on simulated.*references.npz is missing or changed"):
            assert calls_in_loading(folder) == 0
        references.unlink(missing_ok=True)
