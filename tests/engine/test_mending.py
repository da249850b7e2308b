"""Finding and mending an engine's faults. They are planted in the stand-in: the builder is real, and the GPU is not."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from pth2trt.pipeline.engine import trt
from pth2trt.pipeline.engine.mending import mender
from pth2trt.pipeline.errors import Diagnostic
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.runner.mending import Targets, mend_engine
from pth2trt.pipeline.runner.stage import Files
from pth2trt.pipeline.runner.trial_engines import TrialEngines
from support.engines import make_case
from support.planted_faults import VARIABLE, Fault, environment
from support.simulated_gpu import simulate

CHAIN = """g (float[n,16] x) => (float[n,16] y) {
    a = Sin(x)
    b = Exp(a)
    c = Tanh(b)
    d = Add(c, a)
    e = Cos(d)
    y = Mul(e, x)
}"""
HALF_CHAIN = """g (float[n,16] x) => (float[n,16] y) {
    h = Cast<to=10>(x) a = Sin(h) b = Exp(a) c = Tanh(b) d = Add(c, a) y = Cast<to=1>(d)
}"""
LAYERS = """g (float[n,16] x) => (float[n,8] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] eight = {8}> {
    a = Exp(x) b = Tanh(a)
    c = Exp(b) d = Tanh(c)
    e = Slice(d, zero, eight, one)
    f = Exp(e) y = Tanh(f)
}"""


@dataclass
class Result:
    found: object
    files: Targets
    builds: int

    @property
    def cures(self):
        assert not isinstance(self.found, Diagnostic), self.found
        assert [check.status for check in self.found.checks] == ["passed", "passed"]
        return self.found.details["cures"]

    @property
    def shown_by(self):
        return [node.op_type for node in onnx.load(self.files.evidence).graph.node]


@pytest.fixture
def mend(tmp_path, monkeypatch, on_rtx):
    """In this process, which is far quicker, and takes no hang or crash."""
    simulate(monkeypatch)
    calls = []

    def in_this_process(_, function, *arguments):
        calls.append(function)
        trt.cuda_runtime().handle.error = 0  # as in the worker that replaces one that has failed
        return function(*arguments)

    monkeypatch.setattr(TrialEngines, "_call", in_this_process)

    def run(text, *faults, precision="fp32", settings=None, cured=None, **options):
        """`cured` is the result of an earlier mending, to go on from."""
        monkeypatch.setenv(VARIABLE, environment(*faults)[VARIABLE])
        case, settings = make_case(tmp_path, text, **{"n": (1, 2, 4), "probes": 0} | options), settings or {}
        built = case.build(precision, **settings)
        built_from = case.graph
        if cured:
            built_from = cured.files.graph.replace(case.engine.with_suffix(".mended.onnx"))
            cured.files.engine.replace(case.engine)
        assert case.check_engine(built, precision=precision, **settings).status == "failed"
        targets = Targets(built_from, *(tmp_path / n for n in ("new.onnx", "new.engine", "fault.onnx")))
        files = Files(case.graph, case.engine, case.references)
        found = mend_engine(precision, case.config(**settings), files, built.runtime, targets)
        return Result(found, targets, sum("build" in function.__name__ for function in calls))

    return run


@pytest.mark.parametrize("effect", ["wrong", "nan", "refuse", "illegal"])
def test_a_faulty_fusion_is_broken_and_the_outputs_stay(mend, effect):
    result = mend(CHAIN, Fault("Tanh", effect, fused_with=("Exp",)))
    (cure,) = result.cures
    assert (cure["cure"], cure["source"]["line"], cure["operators"]) == ("barrier", 3, ["Exp", "Tanh"])
    assert result.shown_by == ["Exp", "Tanh"]
    assert list(result.found.details["dtypes"]) == ["x", "y"]


def test_the_evidence_runs_by_itself(mend):
    result = mend(CHAIN, Fault("Tanh", fused_with=("Exp",)))
    arrays = dict(np.load(result.files.evidence.with_suffix(".npz")))
    assert arrays.keys() == {"a", "expected/c", "engine/c"}
    np.testing.assert_allclose(GraphRunner(result.files.evidence).run(arrays)["c"], np.tanh(np.exp(arrays["a"])), 1e-5)
    np.testing.assert_array_equal(arrays["engine/c"], -arrays["expected/c"])
    (profile,) = json.loads(onnx.load(result.files.evidence).doc_string)["profiles"]
    assert profile == {"a": {"min": [1, 16], "opt": [2, 16], "max": [4, 16]}}


def test_a_faulty_half_kernel_is_moved_to_fp32_alone(mend):
    result = mend(HALF_CHAIN, Fault("Exp", dtype="float16"), precision="fp16")
    assert [cure["cure"] for cure in result.cures] == ["fp32"]
    graph = onnx.load(result.files.graph).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    in_fp32 = [node.op_type for node in graph.node if types.get(node.output[0]) == onnx.TensorProto.FLOAT]
    assert in_fp32 == ["Cast", "Exp"]


@pytest.mark.parametrize(
    ("signature", "node", "fault", "spelling"),
    [
        (
            "float[n,4,8] x, float[6,2,3] w, float[6] b",
            "Conv<group=2, kernel_shape=[3]>(a, w, b)",
            Fault("Conv", attribute="group"),
            "group by group",
        ),
        (
            "float[n,4,8] x, float[6,4,3] w",
            "Conv<kernel_shape=[3], pads=[1,1]>(a, w)",
            Fault("Conv"),
            "as a matrix product",
        ),
        (
            "float[n,16] x, float[8,16] w, float[8] b",
            "Gemm<transB=1, alpha=0.5>(a, w, b)",
            Fault("Gemm"),
            "as MatMul and Add",
        ),
        (
            "float[n,16] x, float[16] w",
            "LayerNormalization(a, w)",
            Fault("LayerNormalization"),
            "from its mean and variance",
        ),
        ("float[n,16] x", "Gelu(a)", Fault("Gelu"), "as ONNX defines it"),
        ("float[n,2,4,4] x", "LpPool<kernel_shape=[2,2]>(a)", Fault("LpPool"), "by the rule"),
    ],
)
def test_a_faulty_operator_is_written_another_way(mend, signature, node, fault, spelling):
    rank = {"Conv": 3, "LpPool": 4}.get(fault.operator, 2)
    text = f"g ({signature}) => (float[{','.join('?' * rank)}] y) {{ a = Sin(x) c = {node} y = Exp(c) }}"
    (cure,) = mend(text, fault).cures
    assert (cure["cure"], cure["source"]["line"]) == ("spelling", 2)
    assert spelling in cure["description"]


def test_a_faulty_int8_layer_loses_its_quantisation(mend):
    text = """g (float[n,16] x) => (float[n,16] y)
        <float s = {0.02}, int8 z = {0}, float[16] scales = {SCALES}, int8[16] zeros = {ZEROS}, int8[16,16] w = {W}> {
        a = Sin(x)
        q = QuantizeLinear(a, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear<axis=1>(w, scales, zeros)
        b = MatMul(d, v)
        y = Sin(b)
    }"""
    numbers = {"SCALES": np.linspace(1e-3, 4e-3, 16), "ZEROS": [0] * 16, "W": np.arange(256) * 37 % 255 - 127}
    for name, values in numbers.items():
        text = text.replace(name, ", ".join(map(str, values)))
    result = mend(text, Fault("MatMul", fused_with=("DequantizeLinear",)), precision="int8")
    assert [cure["cure"] for cure in result.cures] == ["fp32"]
    assert result.shown_by == ["QuantizeLinear", "DequantizeLinear", "DequantizeLinear", "MatMul"]
    assert [node.op_type for node in onnx.load(result.files.graph).graph.node] == ["Sin", "MatMul", "Sin"]


def test_the_barrier_splits_a_kernel_of_the_real_builder(mend):
    text = """g (float16[n,4,64,64] q, float16[n,4,64,64] k, float16[n,4,64,64] v) => (float16[n,4,64,64] y) {
        a = MatMul(q, k) b = Softmax(a) y = MatMul(b, v)
    }"""
    result = mend(text, Fault("MatMul", fused_with=("Softmax", "MatMul")), precision="fp16")
    assert [cure["cure"] for cure in result.cures] == ["barrier"]
    assert b"gemm_mha" in result.files.built_from.with_suffix(".engine").read_bytes()
    assert b"gemm_mha" not in result.files.engine.read_bytes()


def test_out_of_time_it_tells_what_it_has_found(mend, monkeypatch):
    build, builds = TrialEngines.build, iter(range(2))

    def twice(*arguments):
        if next(builds, None) is None:
            raise TimeoutError
        return build(*arguments)

    monkeypatch.setattr(TrialEngines, "build", twice)
    found = mend(CHAIN, Fault("Exp")).found
    assert found.where.line == 3 and "or before it: the search ran out of `build.timeout`" in str(found)


def test_an_output_is_added_last_and_is_told(mend):
    result = mend(CHAIN, Fault("Tanh", fused_with=("Exp",), through_anything=True))
    (cure,) = result.cures
    assert cure["cure"] == "output"
    assert [(o["name"], o["shape"]) for o in cure["outputs"]] == [("b", [-1, 16])]
    assert "changes the engine's outputs" in str(result.found.warnings[-1])


def test_a_fault_with_no_cure_is_told_at_its_line(mend):
    result = mend(CHAIN, Fault("Cos"))
    assert result.found.where.line == 5 and "relative error" in result.found.message
    assert "tried in vain: breaking the fusion before Cos" in str(result.found)
    assert result.shown_by == ["Cos"] and not result.files.engine.exists()


def test_like_places_are_cured_together_and_others_in_turn(mend):
    result = mend(LAYERS, Fault("Tanh", "nan", fused_with=("Exp",)))
    assert [(cure["source"]["line"], cure["places"]) for cure in result.cures] == [(2, 2), (7, 1)]


def test_two_faults_get_a_cure_each(mend):
    faults = Fault("Exp", "nan", dtype="float16"), Fault("Add", fused_with=("Tanh",))
    assert [cure["cure"] for cure in mend(HALF_CHAIN, *faults, precision="fp16").cures] == ["fp32", "barrier"]


def test_a_fault_at_one_size_of_one_profile_is_found(mend):
    settings = {"profiles": [{"n": {"min": 1, "opt": 1, "max": 2}}]}
    (cure,) = mend(CHAIN, Fault("Tanh", fused_with=("Exp",), rows=2, profile=1), settings=settings).cures
    assert "n=2 in profile 1" in cure["symptom"] and cure["operators"] == ["Exp", "Tanh"]


def test_the_builds_grow_with_the_logarithm_of_the_graph(mend):
    steps = [f"t{i + 1} = {'Tanh' if i == 40 else 'Neg'}(t{i})" for i in range(64)]
    text = f"g (float[n,16] t0) => (float[n,16] t64) {{ {' '.join(steps)} }}"
    result = mend(text, Fault("Tanh", fused_with=("Neg", "Neg")))
    assert result.shown_by == ["Neg", "Neg", "Tanh"] and result.cures
    assert result.builds <= 16


def test_it_gives_up_after_many_faults(mend, monkeypatch):
    monkeypatch.setattr(mender, "MOST_FAULTS", 1)
    found = mend(LAYERS, Fault("Tanh", "nan", fused_with=("Exp",))).found
    assert found.where.line == 7 and "earlier faults that had a cure: 1" in str(found)


@pytest.mark.parametrize(
    ("body", "fault", "kind", "operators"),
    [
        (
            "p = Greater(x, w) q = Not(p) y = Where(q, x, w)",
            Fault("Where", fused_with=("Not",)),
            "barrier",
            "Not Where",
        ),
        ("a = Exp(x) b = Mul(a, a) y = Sin(b)", Fault("Mul", fused_with=("Exp",)), "barrier", "Exp Mul"),
        ("a = Sin(x) b = Exp(a) c = Tanh(a) y = Add(b, c)", Fault("Tanh", beside="Exp"), "barrier", "Exp Tanh"),
        (
            "s = Shape(x) ones = ConstantOfShape<value=float[1]{1}>(s) a = Exp(ones) b = Tanh(a) y = Add(x, b)",
            Fault("Tanh", fused_with=("Exp",)),
            "barrier",
            "Exp Tanh",
        ),
        (
            "a, b, c = Split<axis=1, num_outputs=3>(x) d = Add(b, c) y = Concat<axis=1>(d, d, a)",
            Fault("Add", fused_with=("Split",), through_anything=True),
            "output",
            "Split Add",
        ),
        ("a = Exp(x) y = Tanh(a)", Fault("Tanh", fused_with=("Exp",), tuned=True), "barrier", "Exp Tanh"),
    ],
    ids=["a mask", "one tensor twice", "siblings", "made from sizes", "later results", "the kernels for one size"],
)
def test_a_fault_is_found_and_cured_in(mend, body, fault, kind, operators):
    (cure,) = mend(f"g (float[n,6] x, float[n,6] w) => (float[n,6] y) {{ {body} }}", fault).cures
    assert (cure["cure"], cure["operators"]) == (kind, operators.split())


def test_wrong_values_are_traced_before_a_selection_that_may_be_a_tie(mend):
    text = """g (float[n,16] x) => (int64[n,1] best, float[n,16] y) {
        a = Sin(x) best = ArgMax<axis=1>(a) y = Cos(x)
    }"""
    assert mend(text, Fault("Sin", rows=2), Fault("Cos", rows=4)).found.where.line == 3


def test_a_wrong_selection_alone_is_traced(mend):
    text = "g (float[n,16] x) => (int64[n,1] best, float[n,16] y) { a = Sin(x) best = ArgMax<axis=1>(a) y = Cos(x) }"
    assert mend(text, Fault("Sin")).found.where.line == 1


def test_an_engine_that_is_mended_again_keeps_its_earlier_cure(mend):
    earlier = Fault("Tanh", fused_with=("Exp",), through_anything=True)
    result = mend(CHAIN, earlier, Fault("Cos", fused_with=("Add",)), cured=mend(CHAIN, earlier))
    assert [(cure["cure"], cure["source"]["line"], cure["outputs"]) for cure in result.cures] == [("barrier", 5, [])]
    assert list(result.found.details["dtypes"]) == ["x", "y", "b"]
