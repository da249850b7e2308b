"""`pth2trt bench`. No test holds a time to a limit."""

import json
from dataclasses import asdict

import pytest

from pth2trt.pipeline.config import Config
from pth2trt.pipeline.engine.messages import NodeLines
from pth2trt.pipeline.engine.timing import Latency
from pth2trt.pipeline.errors import ConversionError, InputError, MachineError
from pth2trt.pipeline.store.state import StatePair
from pth2trt.pipeline.tools.bench import BenchResult, Timing, bench, compare
from pth2trt.pipeline.tools.layer_times import by_line
from support.engines import POSITIVES, PRODUCTS, RELU, RUNNING_SUM, make_case
from support.planted_faults import VARIABLE, Fault, environment

PEER = """
import torch

class Net(torch.nn.Module):
    def forward(self, x, w):
        return (x @ w).softmax(-1) @ w
"""


def test_with_no_gpu_it_says_why(tmp_path, no_gpu):
    folder = make_case(tmp_path, RELU, n=(1, 2, 4)).output_folder()
    with pytest.raises(MachineError, match=r"needs a GPU, and .*driver"):
        bench(folder)
    with pytest.raises(InputError, match="more than 0"):
        bench(folder, seconds=float("nan"))


def test_kernel_times_add_up_by_source_line_and_are_shown(tmp_path):
    sources = NodeLines(make_case(tmp_path, PRODUCTS, n=(1, 2, 4)).graph)
    layers = [
        {"Name": "__myl_Fc_0", "Metadata": "[ONNX Layer: node_1]\x1f[ONNX Layer: node_2]"},
        {"Name": "__myl_Fc_1", "Metadata": "[ONNX Layer: node_3]"},
        {"Name": "Reformatting CopyNode", "Metadata": ""},
    ]
    times = by_line(
        {"__myl_Fc_0": 1.0, "__myl_Fc_1": 2.0, "node_3_7": 4.0, "Reformatting CopyNode": 3.0}, layers, sources
    )
    found = [([line.line for line in time.lines], time.kernels, time.milliseconds) for time in times]
    assert found == [([3], 2, 6.0), ([], 1, 3.0), ([1, 2], 1, 1.0)]

    latency = Latency.of([float(number) for number in range(101)])
    assert (latency.p50_ms, latency.p90_ms, latency.p99_ms, latency.calls_per_second) == (50, 90, 99, 20)
    text = BenchResult("L4", "TensorRT", (Timing("engine", "fp16", "opt", {"n": 2}, latency),), {"fp16": times}).text()
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert {"opt: n=2", "fp16 engine 50.000 90.000 99.000 20.0", "1.000 10% net.py:1, net.py:2"} <= set(rows)


@pytest.mark.gpu
def test_each_size_is_timed_plainly_as_a_graph_and_in_pytorch(tmp_path):
    pytest.importorskip("torch")
    folder = make_case(tmp_path, PRODUCTS, n=(1, 8, 4096)).output_folder()
    (tmp_path / "peer.py").write_text(PEER)
    inputs = {"x": {"shape": ["n", 64]}, "w": {"shape": [64, 64]}}
    mapping = {"model": {"factory": "peer.py:Net"}, "inputs": inputs, "dims": {"n": {"min": 1, "opt": 8, "max": 4096}}}
    result = bench(folder, seconds=0.05, layers=True, config=Config.from_dict(mapping, tmp_path, "net"))
    print(result.text())
    assert result.warnings == ()
    runners = ("engine", "engine, CUDA graph", "PyTorch")
    assert {(t.runner, t.sizes["n"]) for t in result.timings} == {(r, n) for r in runners for n in (1, 8, 4096)}
    assert all(0 < t.latency.p50_ms <= t.latency.p90_ms <= t.latency.p99_ms for t in result.timings)
    assert {line.line for time in result.layers["fp32"] for line in time.lines} == {1, 2, 3}
    assert json.loads(json.dumps(asdict(result)))["gpu"] == result.gpu


def test_each_distinct_corner_is_timed_plainly_and_as_a_cuda_graph(tmp_path, device):
    result = bench(make_case(tmp_path, RELU, n=(1, 4, 4)).output_folder(), seconds=0.02)
    expected = [(corner, runner) for corner in ("min", "opt") for runner in ("engine", "engine, CUDA graph")]
    assert [(timing.corner, timing.runner) for timing in result.timings] == expected
    if device == "simulated":
        assert {(t.latency.p99_ms, t.latency.calls_per_second) for t in result.timings} == {(1, 1000)}


@pytest.mark.usefixtures("device")
def test_an_engine_that_waits_for_its_own_sizes_is_timed_without_a_graph(tmp_path):
    result = bench(make_case(tmp_path, POSITIVES, n=(4, 50, 800)).output_folder(), seconds=0.05)
    assert [timing.runner for timing in result.timings] == ["engine"] * 3


@pytest.mark.usefixtures("device")
def test_a_stateful_engine_is_timed_at_each_size(tmp_path):
    folder = make_case(tmp_path, RUNNING_SUM, n=(1, 2, 4)).output_folder(state=[StatePair("total", "next_total")])
    result = bench(folder, seconds=0.02)
    assert [timing.sizes["n"] for timing in result.timings if timing.runner == "engine"] == [1, 2, 4]
    assert [w.message for w in result.warnings] == ["the engine's times leave out copying the state for the next call"]


def test_it_says_plainly_which_engine_gains_nothing():
    medians = {
        ("engine", "fp16"): 2.0,
        ("engine, CUDA graph", "fp16"): 0.1,
        ("engine", "int8"): 2.5,
        ("engine", "fp32"): 9.9,
        ("PyTorch", "fp16"): 5.0,
        ("PyTorch", "fp32"): 10.0,
    }
    timings = tuple(Timing(*key, "opt", {"n": 2}, Latency.of([median])) for key, median in medians.items())
    result = BenchResult("L4", "TensorRT", timings, {}, comparisons=tuple(compare(timings)))
    assert [line.strip() for line in result.text().splitlines()[-4:]] == [
        "the fp16 engine is 2.50 times as fast as PyTorch",
        "the int8 engine is 2.00 times as fast as PyTorch",
        "the int8 engine is NO FASTER than the fp16 engine: it takes 1.25 times as long",
        "the fp32 engine is NO FASTER than PyTorch: it takes 0.99 times as long",
    ]
    stated = {"precision": "int8", "corner": "opt", "peer": "the fp16 engine", "speedup": 0.8, "faster": False}
    assert json.loads(json.dumps(asdict(result)))["comparisons"][2] == stated


@pytest.mark.parametrize("device", ["simulated"], indirect=True)
def test_a_wrong_engine_is_not_timed_and_an_unchecked_one_is_named(tmp_path, device, monkeypatch):
    folder = make_case(tmp_path, RELU, n=(4, 4, 4)).output_folder()
    monkeypatch.setenv(VARIABLE, environment(Fault("Relu"))[VARIABLE])
    with pytest.raises(ConversionError, match="is wrong on simulated"):
        bench(folder, seconds=0.01)
    (folder / "net.references.npz").unlink()
    result = bench(folder, seconds=0.01)
    assert result.timings and "has not been checked" in result.warnings[0].message
    assert "warning: " in result.text()
