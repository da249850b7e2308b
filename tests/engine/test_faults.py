"""`build` names each known fault of the release that builds, where the graph meets it, and no other.

The builder is TensorRT-RTX, which is made to give another release's name.
"""

from dataclasses import dataclass, field

import onnx
import pytest

from pth2trt.pipeline import build
from pth2trt.pipeline.engine.target import Runtime
from support.engines import make_case

CLASSIC, RTX = "tensorrt", "tensorrt-rtx"
ATTEND = "t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, k)"
ATTENTION = f"g (float[n,4,8] q, float[n,4,8] k) => (float[n,4,8] y) {{ {ATTEND} }}"
HALF_ATTENTION = ATTENTION.replace("float", "float16")
PATCHES = """g (float[n,8,4,4] x, float[8,8,2,2] w, float[n,4,8] other) => (float[n,4,8] y)
    <int64[3] rows = {0, 8, 4}> {
    c = Conv<strides=[2,2]>(x, w) r = Reshape(c, rows) k = Transpose<perm=[0,2,1]>(r) QUERY """
SEGFORMER = PATCHES.replace("QUERY", "q = Relu(other)") + ATTEND + "}"
VIT = PATCHES.replace("QUERY", "q = Identity(k)") + ATTEND + "}"
ROTARY_VIT = PATCHES.replace("QUERY", "m = Neg(k) q = Add(k, m)") + ATTEND + "}"
CUMSUMS = """g (float[n,4] x) => (float[n,4] a, float[n,4] b)
    <int64 first = {0}, int64 second = {1}, int64 last = {-1}> {
    a = CumSum(x, second) b = SECOND }"""
MASKED = """g (float[n,2] x) => (float[n,2] y) <bool[2] keep = {1, 0}, float zero = {0}> { y = Where(keep, x, zero) }"""
TRANSPOSE = "g (float[n,4] x) => (float[4,n] y) { y = Transpose(x) }"
RELU6 = """g (float[n,4] x, float[4,4] w, float[4] b) => (float[n,4] y) <float low = {0}, float high = {6}> {
    p = MatMul(x, w) a = Add(p, b) y = Clip(a, low, high) }"""
SAMPLING = """g (float[n,2,4,4] x, float[n,3,3,2] grid, float[n,2,3,3] scores) => (float[n,2,3,3] y) {
    s = GridSample(x, grid) w = Softmax(scores) y = Mul(s, w) }"""
NAN_TEST = "g (float[n] x, float[n] z) => (bool[n] y) { m = Min(x, z) y = IsNaN(m) }"
BRANCH = """g (float[n,1,4,6] x, bool c) => (float[n,1,?,?] y) <float[4] twice = {1, 1, 2, 2}> {
    i = If(c) <then_branch = a () => (float[n,1,4,6] p) { p = Tanh(x) },
               else_branch = b () => (float[n,1,4,6] q) { q = Neg(x) }>
    t = Transpose<perm=[0,1,3,2]>(i) y = Resize(t, , twice) }"""
SCATTER = """g (float[3] x, int64[n] i) => (float[3] y) { u = Cast<to=1>(i) y = ScatterElements(x, i, u) }"""
WAV2VEC2 = f"""g (float16[n,4,8] x, float16[4,2,1] w) => (float16[n,4,8] y) {{
    k = Conv<group=2>(x, w) q = Relu(k) {ATTEND} }}"""
TOP_K = """g (float[n,4] x, float[4,4] w) => (float[n,2] y, int64[n,2] i) <int64[1] k = {2}> {
    p = MatMul(x, w) y, i = TopK(p, k) }"""
SMALL_PROFILE = {"profiles": [{"n": {"min": 1, "opt": 1, "max": 1}}]}


@dataclass
class Row:
    words: str
    graph: str
    line: int | None
    release: str
    spared_release: str
    harmless_graph: str = ""
    harmless_batch: tuple | None = None
    backend: str = CLASSIC
    settings: dict = field(default_factory=dict)


ROWS = [
    Row("/4419", ATTENTION, 3, "10.3.0", "10.5.0", harmless_batch=(2, 2, 2)),
    Row("/4723", ROTARY_VIT, 8, "10.3.0", "10.5.0", VIT),
    Row("/4250", TRANSPOSE, None, "10.7.0", "10.8.0", settings=SMALL_PROFILE),
    Row("/4224", MASKED, 1, "10.3.0", "10.8.0", TRANSPOSE),
    Row("/4533", TRANSPOSE, 1, "10.12.0", "10.13.3", harmless_batch=(2, 2, 4)),
    *(
        Row(
            words,
            CUMSUMS.replace("SECOND", second),
            2,
            "10.11.0",
            "10.7.0",
            CUMSUMS.replace("SECOND", "CumSum(x, last)"),
        )
        for words, second in {"/4551": "CumSum(x, first)", "/4513": "CumSum<reverse=1>(x, second)"}.items()
    ),
    Row("/4853", SEGFORMER, 7, "11.1.0", "11.2.1", VIT, (1, 1, 1)),
    Row("/4606", RELU6, 3, "10.13.3", "10.11.0", RELU6.replace("low = {0}", "low = {-1}")),
    Row("/4813", SAMPLING, 1, "11.1.0", "10.13.3", SAMPLING.replace("Softmax", "Relu")),
    Row("/4837", HALF_ATTENTION, 3, "10.16.1", "11.0.0", ATTENTION),
    Row("/4758", NAN_TEST, 1, "10.16.1", "10.3.0", NAN_TEST.replace("IsNaN(m)", "IsNaN(x)")),
    Row("/4846", BRANCH, 1, "11.2.1", "11.0.0", BRANCH.replace("Resize(t,", "Resize(i,")),
    Row("/4826", HALF_ATTENTION, 3, "11.2.1", "11.1.0", WAV2VEC2),
    Row("an If is wrong", BRANCH, 1, "1.4.0", "1.7.1", TRANSPOSE, backend=RTX),
    Row("a scatter", SCATTER, 2, "1.4.0", "1.7.1", SCATTER.replace("[3]", "[n]"), backend=RTX),
    Row("wav2vec2", WAV2VEC2, 1, "1.4.0", "1.7.1", WAV2VEC2.replace("float16", "float"), backend=RTX),
    Row("TF32", TOP_K, 2, "1.4.0", "1.7.1", RELU6, backend=RTX),
]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.words.strip("/"))


def case_of(folder, graph, batch=(1, 2, 4)):
    """With the type of every tensor, as in a graph that `fix` wrote."""
    case = make_case(folder, graph, ranges={"i": (0, 0)}, probes=0, n=batch)
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load(case.graph)), case.graph)
    return case


def named(row, case, release, capability="12.0"):
    from pth2trt.pipeline.engine.faults import faults_met

    runtime, profiles = Runtime(row.backend, release, (capability,)), [case.profile] * (1 + len(row.settings))
    return any(row.words in str(warning) for warning in faults_met(runtime, case.graph, profiles))


@each_row
def test_build_warns_at_the_line_that_meets_a_fault(row, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "runtime_of", lambda *_: Runtime(row.backend, row.release, ("12.0",)))
    warnings = case_of(tmp_path, row.graph).build(**row.settings).warnings
    assert [warning.where and warning.where.line for warning in warnings if row.words in str(warning)] == [row.line]


@each_row
def test_another_release_graph_or_profile_is_spared(row, tmp_path):
    case = case_of(tmp_path, row.graph)
    assert named(row, case, row.release) and not named(row, case, row.spared_release)
    assert named(row, case, row.release, "8.9") == (row.words != "/4837")
    if row.harmless_graph:
        assert not named(row, case_of(tmp_path, row.harmless_graph), row.release)
    if row.harmless_batch:
        assert not named(row, case_of(tmp_path, row.graph, row.harmless_batch), row.release)


def test_every_fault_is_tested_documented_and_names_a_real_rule():
    from pth2trt.pipeline.engine.faults import FAULTS
    from pth2trt.pipeline.surgery.rules import RULES
    from support.command_line import PROJECT

    page = (PROJECT / "docs/faults.md").read_text(encoding="utf-8")
    for fault in FAULTS:
        assert any(row.words in str(fault.diagnostic()) for row in ROWS)
        assert all(f"/issues/{number})" in page for number in fault.reports)
        assert fault.rule in {"", *(rule.name for rule in RULES)}
