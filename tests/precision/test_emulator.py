import ml_dtypes
import numpy as np
import pytest

from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.graph.emulation import runnable_graph
from support.half_cases import CASES, emulator_against_torch
from support.precisions import normal, save_graph, typed

HALVES = pytest.mark.parametrize(("element", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])


def run(folder, text, constants, **feed):
    save_graph(folder / "g.onnx", text, constants, opset=22)
    return GraphRunner(runnable_graph(folder / "g.onnx", folder)).run(feed)["y"]


def test_overflow_is_not_hidden(tmp_path):
    text = "g (float16[2] x) => (float16[2] y) { a = Mul(x, k) b = Mul(a, a) y = Div(b, k) }"
    assert run(tmp_path, text, {"k": np.float16(300)}, x=np.float16([1, 0.5])).tolist() == [np.inf, 75]


@HALVES
def test_every_result_is_rounded_as_numpy_does(tmp_path, element, dtype):
    text = f"""g (float[999] x) => (float[999] y) {{ h = Cast<to={element}>(x) a = Mul(h, k) b = Add(a, h)
        c = Abs(b) d = Sqrt(c) e = Div(a, d) f = Sub(e, k) y = Cast<to=1>(f) }}"""
    x, k = normal(999, scale=30), normal(999, seed=1, scale=3).astype(dtype)
    h = x.astype(dtype)
    expected = h * k / np.sqrt(np.abs(h * k + h)) - k
    np.testing.assert_array_equal(run(tmp_path, text, {"k": k}, x=x), expected.astype(np.float32))


@HALVES
def test_loops_and_branches_are_rounded_too(tmp_path, element, dtype):
    kind = "float16" if element == 10 else "bfloat16"
    text = f"""g (float[1] x) => (float[1] y) {{ start = Cast<to={element}>(x)
        end = Loop(count, , start) <body = l (int64 i, bool c, {kind}[1] sum) => (bool go, {kind}[1] next) {{
            go = Identity(c)
            next = If(yes) <then_branch = t () => ({kind}[1] a) {{ a = Add(sum, one) }},
                            else_branch = e () => ({kind}[1] b) {{ b = Sub(sum, one) }}> }}>
        y = Cast<to=1>(end) }}"""
    constants = {"count": np.array(3000), "one": np.ones(1, dtype), "yes": np.array(True)}
    assert run(tmp_path, text, constants, x=np.float32([0])) == 2 ** (ml_dtypes.finfo(dtype).nmant + 1)


@HALVES
def test_the_rows_of_a_table_are_computed_with_like_any_tensor(tmp_path, element, dtype):
    text = "g (int64[2] i) => (float[2,9] y) { rows = Gather(table, i) a = Mul(rows, rows) y = Cast<to=1>(a) }"
    table = normal(5, 9).astype(dtype)
    expected = (table[[3, 0]] * table[[3, 0]]).astype(np.float32)
    np.testing.assert_array_equal(run(tmp_path, text, {"table": table}, i=np.array([3, 0])), expected)


@pytest.mark.parametrize(
    ("step", "x", "expected"),
    [
        ("LogSoftmax(x)", [0, -20], [0, -np.inf]),
        ("ReduceLogSumExp(x)", [12, 0], [np.inf]),
        ("ReduceL2(x)", [300, 400], [np.inf]),
        ("ReduceL2(x)", [3, 4], [5]),
        ("ReduceSumSquare(x)", [1e-4, 1e-4], [0]),
        ("ReduceLogSum(x)", [60_000, 60_000], [np.inf]),
        ("LpNormalization(x)", [300, 400], [0, 0]),
        ("LpNormalization <p=1> (x)", [1, -3], [0.25, -0.75]),
        ("Mean(x, x)", [1, 2], [0, 0]),
        ("Sum(x, large, less)", [0.25, 8], [0, 8]),
        ("HardSwish(x)", [-4, 4], [0, 4]),
        ("Mish(x)", [0, 20], [0, 20]),
        ("Softmax(x)", [0] * 70_000, [0] * 70_000),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_tensorrt_spells_out_rounds_at_each_step(tmp_path, step, x, expected):
    text = f"g (float16[{len(x)}] x) => (float16[{len(expected)}] y) {{ y = {step} }}"
    assert (
        run(tmp_path, text, {"large": np.float16(4096), "less": np.float16(-4096)}, x=np.float16(x)).tolist()
        == expected
    )


def test_a_batch_norm_is_folded_in_16_bits(tmp_path):
    text = "g (float16[1,1,1] x) => (float16[1,1,1] y) { y = BatchNormalization(x, one, tenth, mean, one) }"
    constants = {"one": np.float16([1]), "tenth": np.float16([0.1]), "mean": np.float16([1000])}
    assert run(tmp_path, text, constants, x=np.float16([[[1000]]])).item() == 0


def test_the_check_catches_a_log_softmax_in_fp16(tmp_path):
    text = "g (float[3,32] x) => (float[3,40] y) { logits = MatMul(x, w) y = LogSoftmax(logits) }"
    result = typed(tmp_path, "fp16", text, {"w": normal(32, 40, scale=3)}, calibration={"search": False})
    assert result.check.status == "failed" and "LogSoftmax" in str(result.check.errors)


def test_a_softmax_whose_sum_could_overflow_stays_in_fp32(tmp_path):
    text = "g (float[1,16] x) => (float[1,70000] y) { logits = MatMul(x, w) y = Softmax(logits) }"
    assert typed(tmp_path, "fp16", text, {"w": normal(16, 70_000, scale=1)}).precisions("logits", "y") == [
        "fp16",
        "fp32",
    ]


def test_quantisation_is_plain_rounding_and_clipping(tmp_path):
    text = """g (float16[8,64] x) => (float16[8,64] y) { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        w = DequantizeLinear(k, s, z) y = MatMul(d, w) }"""
    x, scale = normal(8, 64, scale=2).astype(np.float16), np.float16(2**-5)
    k = np.random.default_rng(0).integers(-127, 128, (64, 64)).astype(np.int8)
    expected = (np.clip(np.rint(x / scale), -128, 127).astype(np.float64) @ k * 2**-10).astype(np.float16)
    np.testing.assert_array_equal(run(tmp_path, text, {"s": scale, "z": np.int8(0), "k": k}, x=x), expected)


def assert_follows_torch(folder, case, precision, device):
    figures = emulator_against_torch(folder, case, precision, device)
    assert figures["same_non_finite"]
    assert 0.5 < figures["emulated_error"] / figures["torch_error"] < 2
    assert figures["difference"] < 1.5 * figures["torch_error"]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("case", CASES)
def test_the_error_is_that_of_pytorch_on_the_cpu(tmp_path, case, precision):
    assert_follows_torch(tmp_path, case, precision, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("case", CASES)
def test_the_error_is_that_of_pytorch_on_cuda(tmp_path, case, precision):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    assert_follows_torch(tmp_path, case, precision, "cuda")
