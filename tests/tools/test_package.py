"""`pth2trt package`, read by Triton's own schema and by a C++ compiler."""

import importlib.util
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

from pth2trt.pipeline.errors import ConversionError, InputError
from pth2trt.pipeline.store.state import StatePair
from pth2trt.pipeline.tools.package import package
from pth2trt.pipeline.tools.package.cpp import identifiers
from pth2trt.pipeline.tools.package.deliverable import quoted
from support.engines import (
    FIRST_FEW,
    HISTORY,
    NOISY,
    PAIR,
    PAIR_DIMS,
    POSITIVES,
    RELU,
    RUNNING_SUM,
    WINDOW,
    in_order,
    make_case,
)
from support.wheels import unpacked

AWKWARD = """g (float[n,4] "class", float16[n,4] "a\\"); exit(1); // \\\\", bool[n,4] "größe*/${x}") =>
    (float[n,4] "0", float16[n,4] "Class", bool[n,4] "}\\"??/") {
    "0" = Neg("class")
    "Class" = Neg("a\\"); exit(1); // \\\\")
    "}\\"??/" = Not("größe*/${x}")
}"""
AWKWARD_NAMES = ["class", 'a"); exit(1); // \\', "größe*/${x}", "0", "Class", '}"??/']
WARNINGS = "-Wall -Wextra -Wshadow -Werror"


@pytest.fixture(scope="module")
def schema(pytestconfig):
    file = unpacked(pytestconfig, "tritonclient==2.73.0") / "tritonclient/grpc/model_config_pb2.py"
    spec = importlib.util.spec_from_file_location("model_config_pb2", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def triton_config(schema, folder, name="net"):
    package(folder, folder / "triton", "triton")
    return text_format.Parse((folder / "triton" / name / "config.pbtxt").read_text(), schema.ModelConfig())


def test_triton_gets_the_plan_and_its_batch_axis(tmp_path, schema):
    case = make_case(tmp_path, PAIR, **PAIR_DIMS)
    config = triton_config(schema, case.output_folder(profiles=[{"n": {"min": 1, "opt": 1, "max": 1}}]))
    assert (tmp_path / "triton/net/1/model.plan").read_bytes() == case.engine.read_bytes()
    assert (config.name, config.platform, config.max_batch_size) == ("net", "tensorrt_plan", 4)
    assert [(t.name, t.data_type, t.dims) for t in [*config.input, *config.output]] == [
        ("left", schema.TYPE_FP32, [3, -1, 8]),
        ("right", schema.TYPE_FP32, [3, -1, 8]),
        ("difference", schema.TYPE_FP32, [3, -1, 8]),
        ("channel", schema.TYPE_INT64, [-1, 8]),
    ]
    assert config.instance_group[0].profile == ["0", "1"]


@pytest.mark.parametrize(
    ("text", "bounds", "dims"),
    [
        (RELU, (2, 2, 4), [-1, 4]),
        ("g (float[n,n] x) => (float[n,n] y) { y = Neg(x) }", (1, 2, 4), [-1, -1]),
        ("g (float[n,4] x) => (float y) { y = ReduceSum<keepdims=0>(x) }", (1, 2, 4), [1]),
    ],
)
def test_an_axis_that_triton_could_not_batch_stays_a_dimension(tmp_path, schema, text, bounds, dims):
    config = triton_config(schema, make_case(tmp_path, text, n=bounds).output_folder())
    assert (config.max_batch_size, config.output[0].dims) == (0, dims)
    assert config.output[0].HasField("reshape") == (dims == [1])


def test_triton_is_told_of_an_input_whose_values_are_sizes(tmp_path, schema):
    config = triton_config(schema, make_case(tmp_path, FIRST_FEW, ranges={"k": (1, 3)}, n=(4, 5, 8)).output_folder())
    assert [tensor.is_shape_tensor for tensor in config.input] == [False, True]


def test_names_stay_text_for_triton(tmp_path, schema):
    name = 'my "net" #1'
    config = triton_config(schema, make_case(tmp_path, AWKWARD, n=(1, 2, 4)).output_folder(name=name), name)
    assert [config.name, *(tensor.name for tensor in [*config.input, *config.output])] == [name, *AWKWARD_NAMES]


def test_it_says_that_triton_cannot_load_an_rtx_engine(tmp_path, on_rtx):
    result = package(make_case(tmp_path, PAIR, **PAIR_DIMS).output_folder(), tmp_path / "triton", "triton")
    assert "Triton cannot load this engine" in result.warnings[0].message
    assert "`step`" in result.warnings[1].message


def test_it_says_that_triton_takes_no_scalar(tmp_path):
    folder = make_case(tmp_path, "g (float[4] x) => (float y) { y = ReduceSum<keepdims=0>(x) }").output_folder()
    assert "without dimensions, such as 'y'" in package(folder, tmp_path / "triton", "triton").warnings[-1].message


@pytest.mark.parametrize("first", [0, 2.5])
def test_triton_keeps_the_state_of_each_sequence(tmp_path, schema, first):
    case = make_case(tmp_path, RUNNING_SUM, n=(1, 2, 4))
    folder = case.output_folder(in_order("y", "next_total"), state=[StatePair("total", "next_total", first)])
    config = triton_config(schema, folder)
    assert (config.max_batch_size, [t.name for t in [*config.input, *config.output]]) == (0, ["x", "y"])
    (state,) = config.sequence_batching.state
    (initial,) = state.initial_state
    assert (state.input_name, state.output_name, state.dims, initial.dims) == ("total", "next_total", [-1, 4], [1, 4])
    assert initial.zero_data == (first == 0)
    if first:
        assert np.fromfile(tmp_path / "triton/net/initial_state" / initial.data_file, "<f4").tolist() == [first] * 4
    assert "starts the state at n=1" in package(folder, tmp_path / "triton", "triton").warnings[-1].message


@pytest.mark.parametrize(
    ("text", "state", "options", "reason"),
    [
        (RUNNING_SUM, "total", {"n": (2, 2, 4)}, "its shape follows `n` in the first call"),
        (HISTORY, "seen", {"new": (1, 2, 4), "past": (0, 3, 6)}, "'seen' starts with the shape [1, 0]"),
        (WINDOW, "start", {"ranges": {"start": (0, 6)}}, "the values of 'start' become sizes"),
    ],
    ids=["sized", "empty", "sizes"],
)
def test_it_says_where_tritons_clients_must_keep_the_state(tmp_path, schema, text, state, options, reason):
    folder = make_case(tmp_path, text, **options).output_folder(state=[StatePair(state, f"next_{state}")])
    config = triton_config(schema, folder)
    assert [t.name for t in [*config.input, *config.output]] == ["x", state, "y", f"next_{state}"]
    assert not config.HasField("sequence_batching")
    assert package(folder, tmp_path / "triton", "triton").warnings[-1].message.endswith(reason)


def test_it_says_that_triton_draws_no_noise(tmp_path, schema):
    folder = make_case(tmp_path, NOISY, n=(1, 2, 4)).output_folder(noise={"normal": "normal", "uniform": "uniform"})
    assert [tensor.name for tensor in triton_config(schema, folder).input] == ["x", "normal", "uniform"]
    assert package(folder, tmp_path / "triton", "triton").warnings[-1].message == "Triton draws no noise"


def test_an_edited_file_is_replaced_only_by_force(tmp_path):
    folder, project = make_case(tmp_path, RELU, n=(1, 2, 4)).output_folder(), tmp_path / "cpp"
    assert package(folder, project, "cpp") == package(folder, project, "cpp")
    (project / "main.cpp").write_text("mine")
    with pytest.raises(InputError, match=r"already holds another main\.cpp"):
        package(folder, project, "cpp")
    assert (project / "main.cpp").read_text() == "mine"
    package(folder, project, "cpp", force=True)
    assert "int main" in (project / "main.cpp").read_text()
    with pytest.raises(InputError, match="a file stands in its way"):
        package(folder, project / "main.cpp", "cpp")


def test_a_changed_engine_is_not_packaged(tmp_path):
    case = make_case(tmp_path, RELU, n=(1, 2, 4))
    folder = case.output_folder()
    case.engine.write_bytes(case.engine.read_bytes()[:-1])
    with pytest.raises(ConversionError, match="damaged"):
        package(folder, tmp_path / "triton", "triton")
    assert not (tmp_path / "triton").exists()


@pytest.mark.parametrize("file", ["net.references.npz", "net.fp32.onnx"])
def test_a_file_that_was_left_behind_is_named(tmp_path, file):
    (make_case(tmp_path, RELU, n=(1, 2, 4)).output_folder() / file).unlink()
    with pytest.raises(ConversionError, match=f"{file} is missing"):
        package(tmp_path, tmp_path / "cpp", "cpp")


@pytest.mark.slow
def test_it_says_that_a_quick_engine_is_one(repo):
    assert "quick result" not in repo.run("package", "model.yaml", "--cpp").stderr
    repo.run("run", "model.yaml", "--quick", "--force")
    assert "quick result" in repo.run("package", "model.yaml", "--triton").stderr


def test_the_header_shows_the_inputs_and_outputs_by_name(tmp_path):
    package(make_case(tmp_path, PAIR, **PAIR_DIMS).output_folder(), tmp_path / "cpp", "cpp")
    header = (tmp_path / "cpp/model.hpp").read_text()
    assert "pth2trt::Tensor<float> right;  // [n, 3, h, 8]" in header
    assert "pth2trt::Tensor<std::int64_t> channel;" in header
    assert 'pth2trt::require_size(inputs.left.shape, 2, {"h", 4, 16, 4});' in header
    assert 'engine_.get("difference", outputs.difference);' in header


def test_what_needs_no_tensorrt_compiles_and_reads_the_references(tmp_path, program):
    """The generated structs, awkward names and all, with the code that reads and compares tensors."""
    project = tmp_path / "cpp"
    package(make_case(tmp_path, AWKWARD, n=(1, 2, 4)).output_folder(name="std"), project, "cpp")
    header, (_, half, flag) = (project / "model.hpp").read_text(), identifiers(AWKWARD_NAMES[:3])
    structs = header[header.index("namespace models") : header.index("// Use one")] + "}"
    (project / "test.cpp").write_text(f"""#include "replay.hpp"\n{structs}
        int main() {{
          auto file = replay::open("references/0.bin");
          models::std_::Inputs in;
          replay::read(file, in.class_), replay::read(file, in.{half}), replay::read(file, in.{flag});
          for (auto& value : in.class_.values) value *= -1;
          for (auto& value : in.{half}.values) value.bits ^= 0x8000;
          bool right = replay::compare("float", in.class_, file, 0) && replay::compare("half", in.{half}, file, 0);
          right &= !replay::compare("not negated", in.{flag}, file, 0.99);
          right &= replay::number(pth2trt::Half{{0xC248}}) == -3.140625;
          right &= replay::number(pth2trt::BFloat16{{0x4049}}) == 3.140625;
          std::cerr << {' "|" '.join(map(quoted, AWKWARD_NAMES))};
          return !right;
        }}""")
    subprocess.run([program("c++"), "-std=c++17", *WARNINGS.split(), "test.cpp"], cwd=project, check=True)
    done = subprocess.run(["./a.out"], cwd=project, capture_output=True, text=True)
    assert (done.returncode, done.stderr.split("|")) == (0, AWKWARD_NAMES), done.stdout


@pytest.fixture
def compiled(tmp_path, program):
    """No package holds TensorRT's headers, so they come from its SDK or from JetPack."""

    def compile_project(text, **options):
        if not (os.environ.get("TENSORRT_ROOT") or any(Path("/usr/include").glob("*/NvInferRuntime.h"))):
            pytest.skip("set TENSORRT_ROOT to the folder that holds TensorRT's include/ and lib/")
        project = tmp_path / "cpp"
        package(make_case(tmp_path, text, **options).output_folder(), project, "cpp")
        subprocess.run([program("cmake"), "-B", "build", f"-DCMAKE_CXX_FLAGS={WARNINGS}"], cwd=project, check=True)
        subprocess.run([program("cmake"), "--build", "build"], cwd=project, check=True)
        return project

    return compile_project


def replayed(project):
    return subprocess.run([project / "build/replay", project], capture_output=True, text=True)


def test_the_project_builds_and_explains_an_engine_that_does_not_load(compiled):
    project = compiled(AWKWARD, n=(1, 2, 4))
    (project / "model.engine").write_bytes(bytes(1000))
    done = replayed(project)
    assert done.returncode == 2 and done.stderr.startswith("error: ")


@pytest.mark.gpu
@pytest.mark.parametrize(("text", "dims"), [(PAIR, PAIR_DIMS), (POSITIVES, {"n": (4, 50, 800)})], ids=["pair", "data"])
def test_the_program_replays_the_references_and_notices_a_wrong_one(compiled, text, dims):
    project = compiled(text, **dims)
    done = replayed(project)
    assert done.returncode == 0, done.stdout + done.stderr
    reference = project / "references/0.bin"
    reference.write_bytes(reference.read_bytes()[:-32] + b"\x44" * 32)
    assert replayed(project).returncode == 1
