import numpy as np
import onnx
import pytest

from pth2trt.pipeline.errors import ConversionError, InputError
from pth2trt.pipeline.graph import onnx_files
from support.precisions import normal, relative_error, typed

N = {"n": (1, 4, 8)}
MLP = "g (float[n,32] x) => (float[n,32] y) { a = MatMul(x, u) b = Relu(a) y = MatMul(b, v) }"
WEIGHTS = {"u": normal(32, 32), "v": normal(32, 32, seed=1)}
BOTH = pytest.mark.parametrize("precision", ["fp16", "bf16"])


def io_types(path):
    graph = onnx.load(path).graph
    return {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}


def test_fp32_is_the_fixed_graph(tmp_path):
    graph = typed(tmp_path, "fp32", MLP, WEIGHTS, N)
    assert graph.check is None
    assert graph.path.read_bytes() == graph.fixed.read_bytes()


@BOTH
def test_a_plain_network_has_one_cast_at_each_end(tmp_path, precision):
    graph = typed(tmp_path, precision, MLP, WEIGHTS, N)
    assert graph.precisions("a", "b", "y") == [precision] * 3
    assert graph.ops["Cast"] == 2
    assert io_types(graph.path) == {onnx.TensorProto.FLOAT}
    assert graph.check.status == "passed"
    assert graph.check.figures["share"] == graph.check.figures["work_share"] == 1
    assert 0 < graph.check.figures["error"] < 0.01
    assert graph.recheck() == graph.check
    assert all(node.source for node in graph.nodes.values())
    assert "random probes" in graph.result.warnings[0].message
    assert [(layer.name, layer.source.line) for layer in graph.result.layers] == [("net.a", 1), ("net.y", 3)]
    graph.build()


@pytest.mark.parametrize(("precision", "casts"), [("fp16", 0), ("bf16", 4)])
def test_inputs_and_outputs_can_be_half(tmp_path, precision, casts):
    graph = typed(tmp_path, precision, MLP, WEIGHTS, N, build={"io_dtype": "float16"})
    assert io_types(graph.path) == {onnx.TensorProto.FLOAT16}
    assert graph.ops["Cast"] == casts
    assert graph.recheck().status == "passed"
    graph.build()


def test_half_outputs_may_be_read_again_in_fp32(tmp_path):
    text = "g (float[n,32] x) => (float[n,32] a, float[n,1] s) { a = MatMul(x, u) b = Add(a, x) s = ReduceL2(a, last) }"
    graph = typed(tmp_path, "fp16", text, {**WEIGHTS, "last": np.array([1])}, N, build={"io_dtype": "float16"})
    assert graph.recheck().status == "passed"
    graph.build()


OVERFLOW = """g (float[n,32] x) => (float[n,32] y) {
    a = MatMul(x, u) b = Mul(a, big) c = Mul(b, b) d = Div(c, huge) y = MatMul(d, v) }"""
OVERFLOW_WEIGHTS = {**WEIGHTS, "big": 300.0, "huge": 9000.0}


def test_only_what_overflows_stays_in_fp32(tmp_path):
    graph = typed(tmp_path, "fp16", OVERFLOW, OVERFLOW_WEIGHTS, N)
    assert graph.precisions("a", "b", "c", "d", "y") == ["fp16", "fp16", "fp32", "fp32", "fp16"]
    assert graph.check.status == "passed"


def test_an_overflow_fails_the_check_at_its_first_node(tmp_path):
    graph = typed(tmp_path, "fp16", OVERFLOW, OVERFLOW_WEIGHTS, N, calibration={"keep": {"net": "fp16"}})
    check = graph.recheck()
    assert check.status == "failed"
    assert check.errors[0].where.line == 3
    assert "node_c" in check.errors[0].message


def test_ranges_come_from_the_data(tmp_path):
    quiet = typed(tmp_path, "fp16", MLP, WEIGHTS, N)
    assert quiet.precisions("a") == ["fp16"]
    samples = normal(12, 32, scale=1)
    samples[9] *= 3e4
    loud = typed(tmp_path, "fp16", MLP, WEIGHTS, N, data={"x": samples})
    assert loud.precisions("a") == ["fp32"]
    assert "0% of the weights" in loud.check.warnings[0].message


def test_a_written_out_norm_keeps_its_statistics_in_fp32(tmp_path):
    text = """g (float[n,32] x) => (float[n,32] y) { a = MatMul(x, u) sq = Mul(a, a) m = ReduceMean(sq, last)
        e = Add(m, eps) r = Sqrt(e) b = Div(a, r) y = MatMul(b, v) }"""
    graph = typed(tmp_path, "fp16", text, {**WEIGHTS, "last": np.array([1]), "eps": 1e-12}, N)
    assert graph.precisions("a", "sq", "m", "e", "r", "b", "y") == ["fp16", *["fp32"] * 5, "fp16"]
    assert np.isfinite(graph.run(x=np.zeros((1, 32), np.float32))["y"]).all()


@BOTH
def test_positions_are_right_past_what_the_type_can_count(tmp_path, precision):
    text = """g (float[n,32] x) => (float[n,32] y) { s = Shape<end=1>(x) k = Squeeze(s) r = Range(zero, k, one)
        f = Cast<to=1>(r) p = Unsqueeze(f, last) t = MatMul(p, rates) c = Sin(t) a = Add(x, c) y = MatMul(a, v) }"""
    constants = {**WEIGHTS, "zero": np.array(0), "one": np.array(1), "last": np.array([1]), "rates": normal(1, 32)}
    graph = typed(tmp_path, precision, text, constants, {"n": (1, 2, 4)})
    x = normal(5000, 32, scale=1)
    assert graph.precisions("y") == [precision]
    assert relative_error(graph.run(x=x)["y"], graph.exact(x=x)["y"]) < 0.01


def test_a_sampling_grid_stays_in_fp32(tmp_path):
    text = """g (float[1,16,8,8] x) => (float[1,16,8,8] y) { flow = Conv(x, u) t = Transpose<perm=[0,2,3,1]>(flow)
        grid = Add(t, base) s = GridSample(x, grid) y = Conv(s, v) }"""
    constants = {"u": normal(2, 16, 1, 1) / 100, "v": normal(16, 16, 1, 1), "base": normal(1, 8, 8, 2, scale=0.5)}
    assert typed(tmp_path, "fp16", text, constants).precisions("flow", "grid", "s", "y") == [
        "fp16",
        "fp32",
        "fp32",
        "fp16",
    ]


MASKS = {
    "added": "f = Cast<to=1>(mask) i = Sub(one, f) m = Mul(i, sentinel) masked = Add(s, m)",
    "filled": "masked = Where(mask, s, sentinel)",
    "chosen": "m = Where(mask, zero, sentinel) masked = Add(s, m)",
    "both": "w = Where(mask, s, sentinel) m = Where(mask, zero, sentinel) masked = Add(w, s)",
}


@BOTH
@pytest.mark.parametrize("sentinel", [float(np.finfo(np.float32).min), -1e12])
@pytest.mark.parametrize("spelling", MASKS)
def test_a_fully_masked_row_stays_right(tmp_path, precision, sentinel, spelling):
    text = f"""g (float[n,32] x, bool[n,32] mask) => (float[n,32] y) {{
        s = MatMul(x, u) {MASKS[spelling]} p = Softmax(masked) y = MatMul(p, v) }}"""
    constants = {**WEIGHTS, "sentinel": sentinel, "one": 1.0, "zero": 0.0}
    graph = typed(tmp_path, precision, text, constants, N)
    assert graph.precisions("s", "masked", "p", "y") == [precision] * 4
    feed = {"x": normal(1, 32, scale=40), "mask": np.zeros((1, 32), bool)}
    assert relative_error(graph.run(**feed)["y"], graph.exact(**feed)["y"]) < 0.01


def test_a_row_whose_nan_is_zeroed_does_not_count_as_overflow(tmp_path):
    text = """g (float[n,32] x, bool[n,1] keep) => (float[n,32] y) { s = MatMul(x, u) masked = Where(keep, s, never)
        p = Softmax(masked) empty = IsNaN(p) w = Where(empty, zero, p) y = MatMul(w, v) }"""
    graph = typed(tmp_path, "fp16", text, {**WEIGHTS, "never": -np.inf, "zero": 0.0}, N)
    assert (graph.precisions("masked", "p", "w"), graph.check.status) == (["fp16"] * 3, "passed")


def test_a_huge_constant_that_is_no_mask_keeps_its_value(tmp_path):
    text = "g (float[n,32] x, bool[n,32] keep) => (float[n,32] y) { s = MatMul(x, u) y = Where(keep, s, far) }"
    graph = typed(tmp_path, "fp16", text, {**WEIGHTS, "far": -1e9}, N)
    assert (graph.run(x=normal(1, 32), keep=np.zeros((1, 32), bool))["y"] == -1e9).all()


BODIES = """g (float[n,32] x) => (float[n,32] y) {
    a = MatMul(x, u) rows = Shape<end=1>(x) many = Greater(rows, two)
    b = If(many) <then_branch = t () => (float[n,32] r) { p = MatMul(a, v) r = Relu(p) },
                  else_branch = e () => (float[n,32] r) { p = MatMul(a, u) q = Mul(p, big) r = Div(q, big) }>
    y = Loop(three, , b) <body = l (int64 i, bool c, float[n,32] h) => (bool go, float[n,32] next) {
        go = Identity(yes) m = MatMul(h, v) next = Tanh(m) }> }"""


def test_bodies_are_measured_and_typed(tmp_path):
    constants = {**WEIGHTS, "two": np.array([2]), "three": np.array(3), "big": 1e6, "yes": np.array(True)}
    graph = typed(tmp_path, "fp16", BODIES, constants, N)
    assert graph.precisions("m", "q") == ["fp16", "fp32"]
    assert graph.check.figures["share"] == 1
    assert graph.recheck().status == "passed"
    graph.build()


def test_a_branch_that_never_ran_stays_in_fp32(tmp_path):
    constants = {**WEIGHTS, "two": np.array([0]), "three": np.array(3), "big": 1.0, "yes": np.array(True)}
    graph = typed(tmp_path, "fp16", BODIES, constants, N)
    assert graph.precisions("q") == ["fp32"]
    assert graph.result.figures["kept_in_fp32"]["not run on any sample"] == 3


def test_modules_are_kept_by_pattern(tmp_path):
    graph = typed(tmp_path, "fp16", MLP, WEIGHTS, N, calibration={"keep": {"net.*": "fp32", "net.y": "fp16"}})
    assert graph.precisions("a", "y") == ["fp32", "fp16"]
    with pytest.raises(InputError, match=r"did you mean `net\.y`"):
        typed(tmp_path, "fp16", MLP, WEIGHTS, N, calibration={"keep": {"nett.y": "fp32"}})


def test_external_weights_travel_with_their_own_graph(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_files, "EXTERNAL_DATA_ABOVE", 0)
    text = "g (float[n,256] x) => (float[n,256] y) { y = MatMul(x, u) }"
    graph = typed(tmp_path, "bf16", text, {"u": normal(256, 256)}, N)
    assert onnx_files.data_file(graph.path).stat().st_size == 256 * 256 * 2
    assert graph.recheck() == graph.check
    graph.build()
    onnx_files.copy_graph(graph.path, tmp_path / "copy.onnx")
    original = graph.nodes["node_y"].inputs[1].array.copy()
    onnx_files.data_file(graph.path).unlink()
    assert (onnx.numpy_helper.to_array(onnx.load(tmp_path / "copy.onnx").graph.initializer[0]) == original).all()


@pytest.mark.parametrize("op", ["HardSwish(a)", "Mish(a)", "LpPool<kernel_shape=[1,1]>(a)"])
def test_what_tensorrt_lacks_in_bf16_stays_in_fp32(tmp_path, op):
    text = f"g (float[n,16,4,4] x) => (float[n,16,4,4] y) {{ a = Conv(x, u) b = {op} y = Conv(b, u) }}"
    graph = typed(tmp_path, "bf16", text, {"u": normal(16, 16, 1, 1)}, N)
    assert graph.precisions("a", "b", "y") == ["bf16", "fp32", "bf16"]
    graph.build()


RECURRENT = """g (float[t,2,32] x) => (float[t,2,32] y) { a = MatMul(x, u)
    b = LSTM<hidden_size=32>(a, w4, w4, "", "", h, h) c = Squeeze(b, axis)
    d = GRU<hidden_size=32>(c, w3, w3) e = Squeeze(d, axis) y = MatMul(e, v) }"""


@BOTH
def test_recurrent_layers_build_beside_casts(tmp_path, precision):
    constants = {**WEIGHTS, "w4": normal(1, 128, 32, scale=0.2), "w3": normal(1, 96, 32, scale=0.2)}
    constants |= {"h": np.zeros((1, 2, 32), np.float32), "axis": np.array([1])}
    graph = typed(tmp_path, precision, RECURRENT, constants, {"t": (2, 4, 8)})
    assert graph.precisions("a", "b", "d", "y") == [
        precision,
        "fp16" if precision == "fp16" else "fp32",
        "fp32",
        precision,
    ]
    graph.build()


def test_an_lstm_with_lengths_stays_in_fp32(tmp_path):
    text = """g (float[4,2,32] x) => (float[4,1,2,32] y) { a = MatMul(x, u)
        y = LSTM<hidden_size=32>(a, w, w, "", lengths, h, h) }"""
    constants = {**WEIGHTS, "w": normal(1, 128, 32), "h": np.zeros((1, 2, 32), np.float32), "lengths": np.int32([4, 2])}
    graph = typed(tmp_path, "fp16", text, constants)
    assert graph.precisions("a", "y") == ["fp16", "fp32"]
    graph.build()


SAMPLING = """g (float[1,16,8,8] x, float[1,8,8,2] grid) => (float[1,16,8,8] y) {{
    a = Conv(x, u) s = GridSample<mode="{}">(a, grid) y = Conv(s, u) }}"""


@pytest.mark.parametrize(("mode", "samplers"), [("bilinear", [None]), ("nearest", ["nearest"]), ("bicubic", [])])
@pytest.mark.parametrize("target", ["portable", "tensorrt-rtx"])
def test_raising_the_opset_leaves_no_mode_that_tensorrt_samples_as_nearest(tmp_path, target, mode, samplers):
    graph = typed(
        tmp_path, "bf16", SAMPLING.format(mode), {"u": normal(16, 16, 1, 1)}, opset=18, fix={"target": target}
    )
    assert [node.attrs.get("mode") for node in graph.nodes.values() if node.op == "GridSample"] == samplers
    assert graph.check.status == "passed"
    graph.build()


def test_a_typed_graph_that_no_rule_mends_is_refused_at_its_line(tmp_path):
    text, fix = SAMPLING.format("bilinear"), {"disable": ["grid-sample-mode"]}
    with pytest.raises(ConversionError, match=r"net\.py:2: classic TensorRT silently samples the nearest"):
        typed(tmp_path, "bf16", text, {"u": normal(16, 16, 1, 1)}, opset=18, fix=fix)


def test_what_fix_passed_for_its_own_target_is_left_alone(tmp_path):
    text = "g (float[n,32] x) => (int64[2,k] y) { a = MatMul(x, u) b = Greater(a, zero) y = NonZero(b) }"
    graph = typed(tmp_path, "fp16", text, {**WEIGHTS, "zero": 0.0}, N)
    assert (graph.ops["NonZero"], graph.precisions("a")) == (1, ["fp16"])


def test_uint8_never_meets_bf16(tmp_path):
    text = "g (uint8[n,32] x) => (uint8[n,32] y) { f = Cast<to=1>(x) a = MatMul(f, eye) y = Cast<to=2>(a) }"
    graph = typed(tmp_path, "bf16", text, {"eye": np.eye(32, dtype=np.float32)}, N, ranges={"x": [0, 255]})
    casts = [(node.inputs[0].dtype.name, node.outputs[0].dtype.name) for node in graph.nodes.values()]
    assert [pair for pair in casts if "uint8" in pair] == [("uint8", "float32"), ("float32", "uint8")]
    assert (graph.precisions("a"), graph.check.status) == (["bf16"], "passed")


def test_no_meaning_is_read_from_a_name(tmp_path):
    text = """g (float[n,32] x) => (float[n,32] y, float[n,32] "y/half") {
        Cast = MatMul(x, u) y = Relu(Cast) "y/half" = MatMul(y, v) }"""
    graph = typed(tmp_path, "fp16", text, WEIGHTS, N)
    assert graph.precisions("Cast", "y/half") == ["fp16", "fp16"]
    assert graph.check.status == "passed"
    assert [layer.error < 0.01 for layer in graph.result.layers] == [True, True]
