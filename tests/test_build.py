"""The real builder, on graphs that it takes and on graphs that it does not."""

import json
import subprocess
import sys
from dataclasses import asdict

import pytest

from pth2trt.pipeline.config.build_section import BuildSettings
from pth2trt.pipeline.config.profile import Dim, Profile, TensorSpec
from pth2trt.pipeline.engine import trt
from pth2trt.pipeline.engine.gpu import Gpu
from pth2trt.pipeline.engine.messages import tidy
from pth2trt.pipeline.engine.profiles import shape_range
from pth2trt.pipeline.engine.target import Runtime
from pth2trt.pipeline.errors import ConversionError, InputError, MachineError
from support.engines import FIRST_FEW, PRODUCTS, RELU, make_case

pytestmark = pytest.mark.usefixtures("on_rtx")


def same(x, *_):
    return {"y": x}


def refusal(case, **settings):
    with pytest.raises(ConversionError) as raised:
        case.build(**settings)
    assert not case.engine.exists()
    return raised.value


def test_an_engine_is_described_by_its_runtime_types_and_kernels(tmp_path, capfd):
    case = make_case(tmp_path, RELU, n=(1, 4, 100))
    result = case.build()
    assert case.engine.read_bytes().startswith(b"vtrt")
    assert (result.check.status, result.dtypes, result.kernels) == ("passed", {"x": "float32", "y": "float32"}, 1)
    assert Runtime.from_json(json.loads(json.dumps(asdict(result.runtime)))) == result.runtime
    assert result.runtime.summary.startswith("TensorRT-RTX 1.")
    assert result.warnings == ()
    assert capfd.readouterr().out == ""


def test_activation_memory_follows_the_largest_size(tmp_path):
    small, large = (make_case(tmp_path, PRODUCTS, probes=0, n=(1, 4, top)).build() for top in (4, 4096))
    assert large.activation_bytes >= small.activation_bytes + 4000 * 64 * 4


def test_every_rejected_node_is_told_at_its_line_in_one_run(tmp_path):
    text = "g (float[4,4] x) => (float[4,4] y) { a = custom.Blur(x) b = Relu(a) c = Det(b) y = Add(b, c) }"
    error = refusal(make_case(tmp_path, text, same))
    assert [(d.where.line, "no layer or plugin" in d.message) for d in error.diagnostics] == [(1, True), (3, True)]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (float[4] x) => (float[4] y) { a = Relu(x) y = Softmax(a) }", "at least 2 dimensions"),
        ("g (float[1,5000] x) => (float[1,4000] y) <int64[1] k = {4000}> { a = Relu(x) y, i = TopK(a, k) }", "3840"),
        (
            "g (float[1,5,4] x, float[1,1,5] s) => (int64[m,3] y) <int64[1] k = {4}>"
            "{ a = Relu(x) y = NonMaxSuppression(a, s, k) }",
            "no runners",
        ),
        (
            'g (float[4] x, int64[4] i) => (float[4] y) { a = Relu(x) y = ScatterElements<reduction="add">(a, i, x) }',
            "reduction",
        ),
    ],
)
def test_the_parser_and_the_builder_give_their_reason_at_the_line(tmp_path, text, reason):
    (error,) = refusal(make_case(tmp_path, text)).diagnostics
    assert error.where.line == 2
    assert reason in error.message
    assert "CUDA" not in error.message and ".cpp" not in error.message


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_graph_that_is_cut_short_is_bad_input(tmp_path, keep):
    case = make_case(tmp_path, RELU, n=(1, 2, 4))
    case.graph.write_bytes(case.graph.read_bytes()[: int(case.graph.stat().st_size * keep)])
    with pytest.raises(InputError, match="not a whole ONNX graph"):
        case.build()


def test_an_input_name_is_not_a_wildcard(tmp_path):
    text = 'g (float[n] "x[0]", float[m] "*") => (float[k] y) { y = Concat<axis=0>("x[0]", "*") }'
    assert make_case(tmp_path, text, n=(1, 2, 4), m=(5, 6, 9)).build().check.status == "passed"


def test_an_input_whose_values_become_sizes_takes_its_bounds_from_its_range(tmp_path):
    assert make_case(tmp_path, FIRST_FEW, ranges={"k": (1, 3)}, n=(4, 5, 8)).build().shape_inputs == ("k",)
    with pytest.raises(InputError, match=r"give inputs\.k a `range`"):
        make_case(tmp_path, FIRST_FEW, n=(4, 5, 8)).build()


def test_float64_is_not_narrowed_in_silence(tmp_path):
    result = make_case(tmp_path, "g (double[4] x) => (double[4] y) { y = Neg(x) }").build()
    assert result.dtypes["x"] == "float32"
    assert "no float64" in result.warnings[0].message


def test_a_difference_of_sizes_spans_its_whole_range():
    profile = Profile((TensorSpec("x", ("total-past", "past/2")),), {"total": Dim(10, 15, 20), "past": Dim(2, 4, 8)})
    assert shape_range(profile.inputs[0], profile) == ((2, 1), (11, 2), (18, 4))


def test_tidy_keeps_the_reason_alone():
    logged = "IBuilder::buildSerializedNetwork: Error Code 4: API Usage Error (K is big. In check at /_src/a.cpp:10)"
    assert tidy(logged) == "K is big."


@pytest.mark.parametrize(
    ("installed", "has_gpu", "wanted", "chosen"),
    [
        ("tensorrt tensorrt-rtx", True, "auto", "tensorrt"),
        ("tensorrt tensorrt-rtx", False, "auto", "tensorrt-rtx"),
        ("tensorrt tensorrt-rtx", True, "tensorrt-rtx", "tensorrt-rtx"),
        ("tensorrt-rtx", True, "auto", "tensorrt-rtx"),
        ("tensorrt", False, "auto", "builds only on a GPU"),
        ("tensorrt-rtx", True, "tensorrt", "TensorRT is not installed"),
        ("", True, "auto", "neither TensorRT nor"),
    ],
)
def test_the_choice_of_backend(monkeypatch, installed, has_gpu, wanted, chosen):
    monkeypatch.setattr(trt, "is_installed", lambda name: name in installed.split())
    monkeypatch.setattr(trt, "installed_version", lambda name: "1.2.3")
    monkeypatch.setattr(trt, "find_gpu", lambda: Gpu("Orin", "8.7", 1 << 33, "12.6") if has_gpu else None)
    if chosen in trt.TITLES:
        identity = trt.backend_identity(BuildSettings(backend=wanted))
        assert identity[chosen] == "1.2.3"
        assert ("Orin" in identity.get("gpu", "")) == (chosen == "tensorrt")
    else:
        with pytest.raises(MachineError, match=chosen):
            trt.backend_identity(BuildSettings(backend=wanted))


def test_polygraphy_finds_the_cuda_runtime_that_pip_installs():
    from pth2trt.pipeline.engine.gpu import pip_cuda_runtimes

    if not pip_cuda_runtimes():
        pytest.skip("pip has installed no CUDA runtime")
    program = """
import os
from polygraphy import cuda
from pth2trt.pipeline.engine import trt
os.environ.pop("LD_LIBRARY_PATH", None)
assert trt.cuda_runtime() is cuda.wrapper() and "LD_LIBRARY_PATH" not in os.environ
print(cuda.wrapper().handle._name)
"""
    found = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert found.strip() == str(pip_cuda_runtimes()[0])
