"""What differs on Windows, brought about on any system."""

import errno
import ntpath
import os
import runpy
import sys
from contextlib import closing
from pathlib import PureWindowsPath
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from polygraphy.cuda import cuda

from pth2trt import ConversionError
from pth2trt.pipeline.engine import gpu, network, trt
from pth2trt.pipeline.runner.worker import Role, Supervision, Worker
from pth2trt.pipeline.tools import init
from support.engines import parse_graph

CUDA_12, CUDA_13 = "nvidia/cuda_runtime/bin/cudart64_12.dll", "nvidia/cu13/bin/x86_64/cudart64_13.dll"


@pytest.mark.parametrize(("driver", "wanted"), [("13.0", CUDA_13), ("12.8", CUDA_12)])
def test_polygraphy_loads_the_newest_runtime_that_pip_installed_and_the_driver_serves(
    tmp_path, monkeypatch, driver, wanted
):
    for library in (tmp_path / CUDA_12, tmp_path / CUDA_13):
        library.parent.mkdir(parents=True)
        library.touch()
    before = dict(os.environ)
    with monkeypatch.context() as windows:
        windows.syspath_prepend(tmp_path)
        windows.setattr(gpu, "_ask_driver", lambda: gpu.Gpu("a GPU", "8.9", 1 << 30, driver))
        windows.setattr(cuda, "G_CUDA", None)
        windows.setattr(cuda, "ctypes", SimpleNamespace(CDLL=str))
        windows.setattr(sys, "platform", "win32")
        assert gpu.pip_cuda_runtimes()[0] == tmp_path / wanted
        assert trt.cuda_runtime.__wrapped__().handle == str(tmp_path / wanted)
    assert os.environ == before


@pytest.fixture
def dead_worker(tmp_path):
    with closing(Worker(Role("the export"), tmp_path, Supervision())) as worker:
        worker._process.kill()
        worker._process.wait()
        yield worker


def test_a_dead_workers_pipe_does_not_hide_its_death(dead_worker):
    def write(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    pipe = dead_worker._process.stdin
    dead_worker._process.stdin, dead_worker._process.returncode = SimpleNamespace(write=write, close=pipe.close), 1
    with pytest.raises(ConversionError, match="the export ended its process with exit code 1"):
        dead_worker.call(os.getpid, seconds=60)


def test_an_access_violation_is_a_crash(dead_worker):
    dead_worker._process.returncode = 0xC0000005
    with pytest.raises(ConversionError, match=r"the export crashed \(exception 0xC0000005\)"):
        dead_worker.call(os.getpid, seconds=60)


def test_a_model_may_print_what_the_code_page_lacks(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    (tmp_path / "net.py").write_text("import os\nprint('✅ geprüft')\nos._exit(1)\n", encoding="utf-8")
    worker = Worker(Role("the export"), tmp_path, Supervision())
    with closing(worker), pytest.raises(ConversionError, match="it printed: ✅ geprüft"):
        worker.call(runpy.run_path, str(tmp_path / "net.py"), seconds=60)


def test_the_parser_is_given_no_path_outside_ascii_and_finds_the_weights(tmp_path, monkeypatch, on_rtx):
    model = parse_graph("g (float[300] x) => (float[300] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(300, np.float32), "w"))
    (tmp_path / "Jürgen").mkdir()
    onnx.save(model, graph := tmp_path / "Jürgen/net.onnx", save_as_external_data=True, location="net.onnx.data")
    backend, before = trt.load_backend(trt.RTX), os.getcwd()
    monkeypatch.setattr(network, "sys", SimpleNamespace(platform="win32"), raising=False)
    monkeypatch.delattr(backend.api.OnnxParser, "parse_from_file")
    assert list(network.parse(backend, graph).outputs) == ["y"] and os.getcwd() == before


@pytest.mark.parametrize(("given", "written"), [(r"C:\models\net.py", "../models/net.py"), (r"D:\net.py", "D:/net.py")])
def test_init_names_a_model_on_another_drive_by_its_whole_path(monkeypatch, given, written):
    class WindowsPath(PureWindowsPath):
        def absolute(self):
            return self

        expanduser = absolute

    monkeypatch.setattr(init, "Path", WindowsPath)
    monkeypatch.setattr(init, "os", SimpleNamespace(path=ntpath))
    assert init._source(f"{given}:Net", WindowsPath(r"C:\configs")) == {"factory": f"{written}:Net"}
