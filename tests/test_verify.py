"""The `engine` check."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from pth2trt.pipeline.checks.references import ReferenceWriter, load_references
from pth2trt.pipeline.engine import target, trt
from pth2trt.pipeline.engine.gpu import Gpu
from pth2trt.pipeline.engine.target import Runtime, loading, obstacle
from pth2trt.pipeline.errors import ConversionError, MachineError
from support.engines import FIRST_FEW, PAIR, PAIR_DIMS, POSITIVES, PRODUCTS, RELU, make_case, parse_graph
from support.planted_faults import VARIABLE, Fault, environment
from support.simulated_gpu import simulate

DAMAGES = {
    "empty": lambda plan: b"",
    "cut short": lambda plan: plan[: len(plan) // 2],
    "one byte short": lambda plan: plan[:-1],
    "not an engine": lambda plan: b"<html>" * 1000,
    "no header": lambda plan: bytes(64) + plan[64:],
}
HALVES = """g (float[n,64] x) => (float[n,64] y) {
    half = Cast<to=10>(x) soft = Softmax(half) product = Mul(soft, half) y = Cast<to=1>(product)
}"""


def test_with_no_gpu_it_does_not_read_as_passed(tmp_path, no_gpu):
    case = make_case(tmp_path, RELU, n=(1, 2, 4))
    check = case.check_engine(case.build())
    assert check.status == "not_run" and check.summary.startswith("no GPU: ")


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_engine_fails_with_or_without_a_gpu(tmp_path, damage):
    case = make_case(tmp_path, RELU, n=(1, 2, 4))
    result = case.build()
    case.engine.write_bytes(DAMAGES[damage](case.engine.read_bytes()))
    check = case.check_engine(result)
    assert check.status == "failed" and "net.engine" in check.summary


@pytest.fixture
def on_an_l4(monkeypatch):
    monkeypatch.setattr(target, "find_gpu", lambda: Gpu("NVIDIA L4", "8.9", 24 << 30, "13.0"))
    monkeypatch.setattr(target, "is_installed", lambda backend: True)
    monkeypatch.setattr(target, "installed_version", lambda backend: "10.16.1.11")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, None),
        ({"compute_capabilities": ("8.0+",)}, None),
        ({"compute_capabilities": ("8.7",)}, "for compute capability 8.7, not for NVIDIA L4"),
        ({"compute_capabilities": ("12.0+",)}, "not for NVIDIA L4"),
        ({"version": "10.3.0"}, "built by TensorRT 10.3.0, and this machine has 10.16.1.11"),
        ({"version": "10.3.0", "version_compatible": True}, None),
        ({"version": "11.0.0", "version_compatible": True}, "built by TensorRT 11.0.0"),
    ],
)
def test_another_release_or_gpu_is_explained_before_loading(on_an_l4, changes, reason):
    found = obstacle(replace(Runtime("tensorrt", "10.16.1.11", ("8.9",)), **changes))
    assert reason in found.message if reason else found is None


@pytest.mark.parametrize(("listed", "blamed"), [("8.9", ConversionError), ("8.6", MachineError)])
def test_a_refusal_by_rtx_is_the_machines_fault_only_on_a_gpu_that_it_does_not_list(on_an_l4, listed, blamed):
    with pytest.raises(blamed, match="cannot load"), loading(Runtime("tensorrt-rtx", "10.16.1", (listed,))):
        raise ConversionError("cannot load it")


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("text", "precision", "options"),
    [
        (PRODUCTS, "fp32", {"n": (1, 5, 80)}),
        (PAIR, "fp32", PAIR_DIMS),
        (POSITIVES, "fp32", {"n": (1, 50, 800)}),
        (POSITIVES, "fp32", {"n": (4, 50, 800), "ranges": {"x": (-2, -1)}}),
        (FIRST_FEW, "fp32", {"n": (4, 5, 8), "ranges": {"k": (1, 3)}}),
        (RELU, "fp32", {"n": (0, 2, 4)}),
        ("g (float x) => (float y) { y = Neg(x) }", "fp32", {}),
        ("g (double[4] x, bool[4] unused) => (double[4] y) { y = Neg(x) }", "fp32", {}),
        (HALVES, "fp16", {"n": (1, 5, 80)}),
    ],
    ids=["products", "pair", "data-sized", "empty result", "shape input", "empty input", "scalar", "double", "half"],
)
def test_an_engine_agrees_with_its_graph(tmp_path, text, precision, options):
    case = make_case(tmp_path, text, **options)
    check = case.check_engine(case.build(precision), precision=precision)
    assert check.status == "passed", check.summary


@pytest.mark.usefixtures("device")
def test_each_profile_is_run(tmp_path):
    case, profiles = make_case(tmp_path, PRODUCTS, n=(1, 5, 80)), [{"n": {"min": 1, "opt": 1, "max": 5}}]
    check = case.check_engine(case.build(profiles=profiles), profiles=profiles)
    assert check.status == "passed", check.summary


@pytest.mark.usefixtures("device")
def test_an_engine_of_another_graph_fails(tmp_path):
    case = make_case(tmp_path, RELU, n=(1, 2, 4))
    onnx.save(parse_graph(RELU.replace("Relu", "Abs")), tmp_path / "other.onnx")
    check = case.check_engine(case.build(), tmp_path / "other.onnx")
    assert check.status == "failed" and "output 'y'" in check.summary


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(("rows", "status"), [(100, "passed"), (99, "failed")])
def test_a_size_with_no_stored_values_is_still_run(tmp_path, rows, status):
    case = make_case(tmp_path, RELU, n=(1, 2, 100))
    result, first = case.build(), load_references(case.references)[0]
    inputs, outputs = first.inputs(), first.outputs()
    with ReferenceWriter(case.references) as writer:
        writer.add(first.sizes, "random", inputs, outputs)
        writer.add_shapes({"n": 100}, {"y": (rows, 4)})
    check = case.check_engine(result)
    assert (check.status, check.figures["checked_by_shape_alone"]) == (status, 1)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("engine", "precision", "status", "warning"),
    [
        ("Neg(x)", "fp32", "passed", "relative error"),
        ("Neg(x)", "fp16", "passed", None),
        ("Sqrt(x)", "fp32", "failed", None),
        ("Sqrt(x)", "fp16", "passed", "NaN or infinite"),
    ],
)
def test_on_edge_values_only_a_nan_in_fp32_fails(tmp_path, engine, precision, status, warning):
    """The engine and the graph agree on zeros, and differ on the edge values."""
    text = "g (float[n,16] x) => (float[n,16] y) {{ y = {} }}"
    case = make_case(tmp_path, text.format(engine), ranges={"x": (0, 0)}, n=(2, 2, 2))
    result, zeros = case.build(precision), np.zeros((2, 16), np.float32)
    onnx.save(parse_graph(text.format("Identity(x)")), tmp_path / "other.onnx")
    with ReferenceWriter(case.references) as writer:
        writer.add({"n": 2}, "random", {"x": zeros}, {"y": zeros})
        writer.add({"n": 2}, "edge", {"x": zeros - 1}, {"y": zeros - 1}, pattern="tied values")
    check = case.check_engine(result, tmp_path / "other.onnx", precision)
    assert check.status == status
    assert len(check.warnings) == bool(warning)
    assert all(warning in found.message and "tied values" in found.message for found in check.warnings)


@pytest.fixture
def gpu_with(monkeypatch, on_rtx):
    """Plants faults in the stand-in, and gives its CUDA runtime."""
    simulate(monkeypatch)

    def plant(*faults):
        monkeypatch.setenv(VARIABLE, environment(*faults)[VARIABLE])
        return trt.cuda_runtime().handle

    return plant


def test_a_fault_in_a_kernel_fails_the_check_at_its_own_call(tmp_path, gpu_with):
    gpu_with(Fault("Relu", "illegal", rows=1))
    case = make_case(tmp_path, RELU, n=(1, 2, 4))
    check = case.check_engine(case.build())
    assert check.status == "failed"
    assert [error.message for error in check.errors] == ["at n=1, the engine does not run: CUDA error 700"]


@pytest.mark.parametrize(
    "text",
    [
        "g (float[n,4] x) => (float[n] y) <int64[1] last = {1}> { r = Relu(x) y = ReduceMax<keepdims=0>(r, last) }",
        "g (float[n,1] x) => (float[n,4] y) { r = Relu(x) y = Concat<axis=1>(r, r, r, r) }",
    ],
    ids=["for an input", "for an output"],
)
@pytest.mark.parametrize(("faults", "status"), [((), "not_run"), ((Fault("Relu"),), "failed")], ids=["right", "wrong"])
def test_a_gpu_with_no_room_neither_condemns_an_engine_nor_excuses_it(tmp_path, gpu_with, text, faults, status):
    cuda = gpu_with(*faults)
    cuda.largest_block = 1000
    case = make_case(tmp_path, text, n=(1, 2, 100), probes=0)
    check = case.check_engine(case.build())
    assert (check.status, "out of memory" in check.summary) == (status, not faults)
    assert not cuda.blocks


def test_the_kernels_that_rtx_compiles_for_one_size_are_checked_too(tmp_path, gpu_with):
    gpu_with(Fault("Relu", tuned=True))
    case = make_case(tmp_path, RELU, n=(1, 2, 4))
    check = case.check_engine(case.build())
    assert check.status == "failed" and "relative error" in check.summary
