import numpy as np
import onnx
import pytest

from pth2trt.pipeline.errors import InputError
from support.precisions import normal, relative_error, typed

N = {"n": (1, 4, 8)}
MLP = "g (float[n,32] x) => (float[n,32] y) { m = MatMul(x, u) a = Add(m, bias) b = Relu(a) y = Gemm<transB=1>(b, v) }"
WEIGHTS = {"u": normal(32, 32), "v": normal(32, 32, seed=1), "bias": normal(32)}
ROWS = {"x": normal(32, 32, seed=2, scale=1)}
RESIDUAL = """g (float[n,3,8,8] x) => (float[n,16,8,8] y) {
    stem = Conv(x, w0) s = Relu(stem) c1 = Conv<pads=[1,1,1,1]>(s, w1, b1) r1 = Relu(c1) c2 = Conv(r1, w2)
    sum = Add(c2, s) r2 = Relu(sum) p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(r2)
    y = ConvTranspose<strides=[2,2]>(p, w3) }"""
CONVS = {"w0": normal(32, 3, 1, 1), "w1": normal(32, 32, 3, 3), "w2": normal(32, 32, 1, 1), "w3": normal(32, 16, 2, 2)}
CONVS["b1"] = normal(32)
IMAGES = {"x": normal(32, 3, 8, 8, scale=1)}


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_matrix_products_are_quantised_and_build(tmp_path, precision):
    graph = typed(tmp_path, precision, MLP, WEIGHTS, N, ROWS)
    assert graph.precisions("m", "a", "y") == [precision, "fp16", precision]
    assert (graph.check.status, graph.check.warnings, graph.result.warnings) == ("passed", (), ())
    assert 0.001 < graph.check.figures["error"] < 0.07
    assert (graph.result.figures["calibration_samples"], graph.result.figures["held_out_samples"]) == (24, 8)
    assert all(node.source for node in graph.nodes.values())
    assert graph.recheck() == graph.check
    graph.build()


@pytest.mark.parametrize("method", ["max", "percentile", "entropy", "mse"])
def test_a_residual_block_is_placed_for_fusion(tmp_path, method):
    graph = typed(tmp_path, "int8", RESIDUAL, CONVS, N, IMAGES, calibration={"method": method})
    assert graph.precisions("stem", "c1", "c2", "y") == ["fp16", "int8", "int8", "int8"]
    nodes = graph.nodes
    assert nodes["node_sum"].inputs == [nodes["node_c2"].outputs[0], nodes["node_c1"].inputs[0]]
    assert graph.ops["QuantizeLinear"] == 4
    assert (graph.check.status, graph.check.warnings) == ("passed", ())
    if method == "mse":
        graph.build()


def test_weights_have_a_scale_for_each_output_channel(tmp_path):
    weights = {**WEIGHTS, "v": WEIGHTS["v"] * np.geomspace(1e-2, 1e2, 32, dtype=np.float32)[:, None]}
    graph = typed(tmp_path, "int8", MLP, weights, N, ROWS)
    x = normal(64, 32, seed=5, scale=0.7)
    assert relative_error(graph.run(x=x)["y"][:, 0], graph.exact(x=x)["y"][:, 0]) < 0.1


def test_int8_without_data_is_refused(tmp_path):
    with pytest.raises(InputError, match="int8 needs real inputs"):
        typed(tmp_path, "int8", MLP, WEIGHTS, N)


def test_few_samples_earn_a_warning(tmp_path):
    graph = typed(tmp_path, "int8", MLP, WEIGHTS, N, {"x": ROWS["x"][:2]})
    assert "only 2 samples" in graph.result.warnings[0].message
    assert "held out" in graph.result.warnings[0].notes[0]


def test_weights_only_needs_no_data_and_claims_no_share(tmp_path):
    graph = typed(tmp_path, "int8", MLP, WEIGHTS, N, calibration={"weights_only": True})
    assert (graph.ops["QuantizeLinear"], graph.ops["DequantizeLinear"]) == (0, 2)
    assert (graph.check.status, graph.check.figures["share"], graph.check.figures["stored_share"]) == ("passed", 0, 1)
    graph.build()


def test_noise_outside_the_calibrated_range_is_not_scored(tmp_path):
    graph = typed(tmp_path, "int8", MLP, WEIGHTS, N, ROWS, ranges={"x": [-100, 100]})
    x = normal(8, 32, scale=50)
    assert relative_error(graph.run(x=x)["y"], graph.exact(x=x)["y"]) > 0.5
    assert graph.check.status == "passed"
    assert graph.check.figures["scored"] < graph.check.figures["compared"]
    assert graph.check.figures["share"] == 1


def test_padding_is_neither_calibrated_on_nor_scored(tmp_path):
    text = "g (float[n,6,32] x, int64[n,6] attention_mask) => (float[n,6,32] y) { y = MatMul(x, u) }"
    data = {"x": normal(32, 6, 32, scale=1), "attention_mask": np.tile([1, 1, 1, 1, 0, 0], (32, 1))}
    data["x"][:, 4:] *= 500
    settings = {"search": False, "method": "max"}
    errors = []
    for mask in ("auto", "none"):
        graph = typed(tmp_path, "int8", text, WEIGHTS, N, data, calibration={**settings, "mask": mask})
        errors.append(relative_error(graph.run(**data)["y"][:, :4], graph.exact(**data)["y"][:, :4]))
        assert graph.recheck().status == ("passed" if mask == "auto" else "failed")
    assert errors[0] < 0.05 < 0.5 < errors[1]


def test_one_loud_channel_does_not_drown_the_rest(tmp_path):
    loudness = np.where(np.arange(32) == 3, 100, 1).astype(np.float32)
    weights = {**WEIGHTS, "u": WEIGHTS["u"] / loudness[:, None]}
    graph = typed(tmp_path, "int8", MLP, weights, N, {"x": (ROWS["x"] + 5) * loudness}, calibration={"search": False})
    assert graph.result.figures["held_out"]["error"] < 0.05


def test_unequal_convolution_channels_are_equalised_with_no_new_node(tmp_path):
    loudness = np.where(np.arange(32) == 3, 100, 1).astype(np.float32)
    convs = {**CONVS, "w1": CONVS["w1"] * loudness[:, None, None, None], "w2": CONVS["w2"] / loudness[:, None, None]}
    graph = typed(tmp_path, "int8", RESIDUAL, convs, N, IMAGES, calibration={"search": False})
    assert graph.result.figures["held_out"]["error"] < 0.05
    assert graph.ops["Mul"] == 0


def test_a_concat_has_one_scale(tmp_path):
    text = """g (float[n,16,4,4] x) => (float[n,16,4,4] y) { a = Conv(x, u) b = Conv(a, v) both = Concat<axis=1>(a, b)
        y = Conv(both, w) }"""
    constants = {"u": normal(16, 16, 1, 1), "v": normal(16, 16, 1, 1, scale=1), "w": normal(16, 32, 1, 1)}
    graph = typed(tmp_path, "int8", text, constants, N, {"x": normal(16, 16, 4, 4, scale=1)})
    scales = [float(node.inputs[1].array) for node in graph.nodes.values() if node.op == "QuantizeLinear"]
    assert scales[0] != scales[1] == scales[2]


def test_layers_in_branches_are_calibrated(tmp_path):
    text = """g (float[n,32] x) => (float[n,32] y) { rows = Shape<end=1>(x) many = Greater(rows, one)
        y = If(many) <then_branch = t () => (float[n,32] p) { p = MatMul(x, v) },
                      else_branch = e () => (float[n,32] q) { a = Relu(x) q = MatMul(a, u) }> }"""
    graph = typed(tmp_path, "int8", text, {**WEIGHTS, "one": np.array([1])}, N, ROWS)
    assert graph.precisions("p", "q") == ["int8", "fp16"]
    graph.build()


def test_scales_from_training_are_kept_exactly(tmp_path):
    text = """g (float[n,32] x) => (float[n,32] y) { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        wq = QuantizeLinear(u, s, z) wd = DequantizeLinear(wq, s, z) a = MatMul(d, wd) y = MatMul(a, v) }"""
    graph = typed(tmp_path, "int8", text, {**WEIGHTS, "s": 0.00787, "z": np.int8(0)}, N)
    assert graph.precisions("a", "y") == ["int8", "fp16"]
    assert graph.nodes["node_q"].inputs[1].array == np.float32(0.00787)
    assert (graph.check.status, graph.result.figures["scales"]) == ("passed", "training")
    graph.build()


def test_a_model_that_is_already_half_is_quantised(tmp_path):
    weights = {name: value.astype(np.float16) for name, value in WEIGHTS.items()}
    graph = typed(tmp_path, "int8", MLP.replace("float", "float16"), weights, N, {"x": ROWS["x"].astype(np.float16)})
    assert (graph.check.status, graph.check.figures["share"], graph.ops["Cast"]) == ("passed", 1, 0)
    graph.build()


def test_a_damaged_scale_fails_the_check(tmp_path):
    graph = typed(tmp_path, "int8", MLP, WEIGHTS, N, ROWS)
    model = onnx.load(graph.path)
    name = next(node.input[1] for node in model.graph.node if node.op_type == "QuantizeLinear")
    scale = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float16(80), name))
    onnx.save(model, graph.path)
    assert graph.recheck().status == "failed"


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("norm", ["y = BatchNormalization(c, g, b, b, var)", "m = Mul(c, column) y = Add(column, m)"])
def test_norms_are_folded_into_their_convolution(tmp_path, precision, norm):
    text = f"g (float[n,32,4,4] x) => (float[n,32,4,4] y) {{ c = Conv<group=2, pads=[1,1,1,1]>(x, w, b) {norm} }}"
    constants = {
        "w": normal(32, 16, 3, 3),
        "g": normal(32, scale=1),
        "b": normal(32),
        "column": normal(32, 1, 1, scale=1),
    }
    constants["var"] = np.geomspace(1e-2, 1e6, 32, dtype=np.float32)
    graph = typed(tmp_path, precision, text, constants, N, {"x": normal(16, 32, 4, 4, scale=1)})
    assert set(graph.ops) <= {"Conv", "Cast", "QuantizeLinear", "DequantizeLinear"}
    assert graph.check.figures["share"] == 1
    assert graph.check.figures["error"] < 0.03


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize(("groups", "dilation"), [(1, 1), (2, 2), (80, 1)])
def test_weights_are_rounded_so_that_their_errors_cancel(tmp_path, precision, groups, dilation):
    attributes = f"group={groups}, dilations=[{dilation},{dilation}]"
    text = f"g (float[n,80,12,12] x) => (float[n,80,h,w] y) {{ y = Conv<{attributes}>(x, k) }}"
    kernel, smooth = normal(80, 80 // groups, 3, 3), normal(64, 80, 1, 1, scale=1) + normal(64, 80, 12, 12, scale=0.05)
    conv = typed(tmp_path, precision, text, {"k": kernel}, N, {"x": smooth}).nodes["node_y"]
    values, scale, _ = (value.array for value in conv.inputs[1].producer.inputs)
    steps = kernel / scale[:, None, None, None]
    nearest = (np.rint(steps) if precision == "int8" else steps).astype(values.dtype)
    errors = [np.square((choice.astype(np.float32) - steps).sum((2, 3))).mean() for choice in (values, nearest)]
    assert errors[0] < errors[1] / 3


LAYERS = {
    "conv1d": ("Conv<pads=[1,1]>", (32, 9), (32, 32, 3)),
    "conv3d": ("Conv", (16, 4, 4, 4), (16, 16, 2, 2, 2)),
    "grouped": ("Conv<group=2>", (32, 6, 6), (32, 16, 3, 3)),
    "narrow groups": ("Conv<group=8>", (24, 6, 6), (24, 3, 3, 3)),
    "depthwise": ("Conv<group=32>", (32, 6, 6), (32, 1, 3, 3)),
    "odd widths": ("Conv", (19, 6, 6), (21, 19, 3, 3)),
    "transposed": ("ConvTranspose<strides=[2,2]>", (32, 4, 4), (32, 16, 3, 3)),
    "transposed groups": ("ConvTranspose<strides=[2,2], group=2>", (32, 4, 4), (32, 16, 2, 2)),
    "gemm": ("Gemm", (33,), (33, 17)),
    "rank four": ("MatMul", (2, 3, 32), (32, 16)),
}


@pytest.mark.parametrize(
    "mode", ["int8", "fp8", *(pytest.param(m, marks=pytest.mark.slow) for m in ("bf16", "int8 weights", "fp8 weights"))]
)
@pytest.mark.parametrize("layer", LAYERS)
def test_each_kind_of_layer_stays_accurate_and_builds(tmp_path, layer, mode):
    op, shape, kernel = LAYERS[layer]
    free = ",".join(f"d{axis}" for axis in range(len(shape)))
    text = f"g (float[n,{','.join(map(str, shape))}] x) => (float[n,{free}] y) {{ r = Relu(x) y = {op}(r, w) }}"
    settings = {"search": False, "weights_only": "weights" in mode}
    data = {"x": normal(32, *shape, seed=3, scale=1)}
    graph = typed(tmp_path, mode.split()[0], text, {"w": normal(*kernel)}, N, data, calibration=settings)
    assert graph.check.status == "passed"
    if mode != "bf16":
        assert graph.check.figures["stored_share" if "weights" in mode else "share"] == 1
    assert graph.check.figures["error"] < (0.06 if "fp8" in mode else 0.02)
    graph.build()


def test_a_broadcast_add_is_no_skip_connection(tmp_path):
    text = """g (float[n,16,4,4] x) => (float[n,16,4,4] y) { c = Conv(x, w) pooled = GlobalMaxPool(x) a = Add(c, pooled)
        y = Conv(a, w) }"""
    graph = typed(tmp_path, "int8", text, {"w": normal(16, 16, 1, 1)}, N, {"x": normal(16, 16, 4, 4, scale=1)})
    assert graph.ops["QuantizeLinear"] == 2
    assert graph.check.status == graph.recheck().status == "passed"


SIAMESE = """g (float[n,16,4,4] x) => (float[n,16,4,4] y) { a = Conv(x, w) b = BatchNormalization(a, g, g, g, var)
    c = Conv(b, w) y = BatchNormalization(c, g, g, g, var) }"""


@pytest.mark.parametrize(("keep", "norms"), [({}, 0), ({"node_b": "fp32"}, 1)])
def test_a_norm_after_shared_weights_is_folded_unless_it_is_kept(tmp_path, keep, norms):
    constants = {"w": normal(16, 16, 1, 1), "g": normal(16, scale=1), "var": np.full(16, 2, np.float32)}
    data = {"x": normal(16, 16, 4, 4, scale=1)}
    graph = typed(tmp_path, "int8", SIAMESE, constants, N, data, calibration={"keep": keep})
    assert (graph.ops["BatchNormalization"], graph.check.status) == (norms, "passed")
