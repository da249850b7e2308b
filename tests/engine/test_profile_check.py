"""The `profile` check, above all on engines that build and would then fail."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from pth2trt.pipeline.checks.references import ReferenceWriter
from pth2trt.pipeline.config.build_section import BuildSettings
from pth2trt.pipeline.engine.profile_check import check_profile
from pth2trt.pipeline.errors import ConversionError
from support.engines import POSITIVES, RELU, make_case, parse_graph

BAKED_ADD = """g (float[n] x) => (float y) <float[4] four = {1, 2, 3, 4}> {
    a = Relu(x)
    b = Add(a, four)
    y = ReduceSum<keepdims=0>(b)
}"""
BAKED_RESHAPE = "g (float[n,4] x) => (float[4,4] y) <int64[2] to = {4, 4}> { a = Relu(x) y = Reshape(a, to) }"
PAIRS = "g (float[n] x) => (float[m,2] y) <int64[2] to = {-1, 2}> { a = Relu(x) y = Reshape(a, to) }"
ODD_SIZES = """g (float[n] x) => (float[n] y) <int64[2] to = {-1, 2}, int64[1] flat = {-1}, int64 two = {2}> {
    size = Size(x)
    rest = Mod(size, two)
    odd = Cast<to=9>(rest)
    y = If(odd) <
        then_branch = t () => (float[n] a) { a = Neg(x) },
        else_branch = e () => (float[n] b) { pairs = Reshape(x, to) soft = Softmax(pairs) b = Reshape(soft, flat) }
    >
}"""


def again(case):
    return check_profile(case.graph, "fp32", case.profile, BuildSettings(), case.references)


def with_shapes(case, *entries):
    with ReferenceWriter(case.references) as writer:
        for sizes, shapes in entries:
            writer.add_shapes(sizes, shapes)
    return case


def test_a_sound_graph_is_checked_at_more_sizes_than_the_references(tmp_path):
    case = make_case(tmp_path, RELU, n=(1, 4, 100))
    check = case.build().check
    assert (check.status, check.figures["reference_sizes"]) == ("passed", 7)
    assert check.figures["further_sizes"] > 30
    assert again(case) == check


@pytest.mark.parametrize(("text", "model"), [(BAKED_ADD, np.sum), (BAKED_RESHAPE, np.abs)])
def test_a_baked_size_fails_at_its_line_though_the_engine_builds(tmp_path, text, model):
    case = make_case(tmp_path, text, lambda x: {"y": model(x)}, n=(2, 4, 8))
    check = case.build().check
    assert case.engine.exists() and check.status == "failed"
    (error,) = check.errors
    assert error.where.line == 2
    assert error.message.startswith("at n=2") and "n=8" in error.notes[0] and "n=4" not in str(error)
    assert again(case).errors == check.errors


def test_a_size_baked_away_from_opt_stops_the_build_with_one_error(tmp_path):
    with pytest.raises(ConversionError) as raised:
        make_case(tmp_path, BAKED_RESHAPE, lambda x: {"y": x}, n=(2, 5, 8)).build()
    assert [error.where.line for error in raised.value.diagnostics] == [2]


def test_the_builders_own_warning_fails_a_size_that_no_reference_has(tmp_path):
    case = with_shapes(make_case(tmp_path, BAKED_RESHAPE, lambda x: {"y": x}, n=(4, 4, 8)), ({"n": 4}, {"y": (4, 4)}))
    check = case.build().check
    assert check.status == "failed"
    assert "not self-consistent" in check.errors[0].message and check.errors[0].where.line == 2


def test_a_wrong_shape_is_found_at_a_size_that_has_no_values(tmp_path):
    case = make_case(tmp_path, RELU, n=(1, 4, 100))
    check = again(with_shapes(case, ({"n": 4}, {"y": (4, 4)}), ({"n": 100}, {"y": (99, 4)})))
    assert check.summary == "at n=100, TensorRT gives output 'y' the shape [100, 4], not [99, 4]"
    assert again(with_shapes(case, ({"n": 4}, {"z": (4, 4)}))).summary == "at n=4, the engine has no output 'z'"


@pytest.mark.parametrize("unknown", [None, -1])
def test_a_size_that_pytorch_left_open_agrees_with_any(tmp_path, unknown):
    case = make_case(tmp_path, RELU, n=(1, 4, 100))
    assert again(with_shapes(case, ({"n": 4}, {"y": (unknown, 4)}))).status == "passed"
    assert again(with_shapes(case, ({"n": 4}, {"y": (unknown, 5)}))).status == "failed"


def test_an_output_whose_size_depends_on_the_data_passes_and_is_named(tmp_path):
    check = make_case(tmp_path, POSITIVES, n=(4, 50, 800)).build().check
    assert (check.status, check.figures["sized_at_run_time"]) == ("passed", ["y"])


def test_shapes_that_tensorrt_cannot_analyse_do_not_read_as_passed(tmp_path, on_rtx):
    text = POSITIVES.replace("CumSum(ones, axis)", "ReduceSum(ones, one)")
    assert make_case(tmp_path, text, n=(4, 50, 800)).build().check.status == "not_run"


def test_a_further_size_that_no_runtime_takes_is_a_warning_to_add_a_step(tmp_path):
    check = make_case(tmp_path, PAIRS, probes=0, n=(2, 4, 20)).build().check
    (warning,) = check.warnings
    assert (check.status, warning.where.line) == ("passed", 2)
    assert "n=3" in warning.message and "`step`" in warning.help
    assert make_case(tmp_path, PAIRS, probes=0, n=(2, 4, 20, 2)).build().check.warnings == ()


def test_a_further_size_that_only_tensorrt_refuses_fails(tmp_path):
    check = make_case(tmp_path, ODD_SIZES, probes=0, n=(2, 4, 20)).build().check
    assert check.status == "failed" and check.summary.startswith("at n=3")


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
@pytest.mark.parametrize("declared", ["float32", "the same"])
def test_16_bit_inputs_do_not_excuse_tensorrt(tmp_path, kind, declared):
    """With `build.io_dtype`, the profile has the model's fp32 and the graph does not."""
    case = make_case(tmp_path, ODD_SIZES, probes=0, n=(2, 4, 20))
    onnx.save(parse_graph(ODD_SIZES.replace("float", kind)), case.graph)
    if declared != "float32":
        case.profile = replace(case.profile, inputs=(replace(case.profile.inputs[0], dtype=kind),))
    check = again(case)
    assert check.status == "failed" and check.summary.startswith("at n=3")


def test_a_size_that_a_bf16_graph_takes_in_no_runtime_is_still_a_warning(tmp_path):
    case = make_case(tmp_path, PAIRS, probes=0, n=(2, 4, 20))
    onnx.save(parse_graph(PAIRS.replace("float", "bfloat16")), case.graph)
    check = again(case)
    assert check.status == "passed" and check.warnings[0].message.startswith("neither TensorRT nor ONNX Runtime")
