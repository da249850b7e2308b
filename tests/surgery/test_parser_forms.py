"""Forms that ONNX Runtime computes rightly and TensorRT's parser does not, by each route that leads to the builder.

These tests read only the files that the stages write, so they run against the released code too, and fail there.
"""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.nn import functional

from support.convert import convert, module_of
from support.graphs import fixed
from support.precisions import normal, typed

N = {"n": (1, 2, 3)}
EXPORTERS = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])


def nodes(model, *operators):
    def walk(graph):
        for node in graph.node:
            yield node
            for attribute in node.attribute:
                yield from walk(attribute.g)

    return [node for node in walk(model.graph) if node.op_type in operators]


def attribute(node, name):
    return next((onnx.helper.get_attribute_value(item) for item in node.attribute if item.name == name), None)


def constant(model, name):
    return next((onnx.numpy_helper.to_array(item) for item in model.graph.initializer if item.name == name), None)


def tensor_type(model, name):
    graph = model.graph
    return next(item for item in (*graph.input, *graph.value_info, *graph.output) if item.name == name).type.tensor_type


def measured(model, names, feed):
    """The values of inner tensors."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    returned = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in set(names) - returned)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(names, feed)


def converted(function, shape, exporter):
    return convert(module_of(function), {"x": shape}, N, build=False, export={"exporter": exporter}).fixed


def fixed_then_typed(folder, precision, text, constants, opset=20, **options):
    """The graph that the builder gets, after both stages."""
    model = fixed(text, N, constants=constants, opset=opset).model
    weights = {item.name: onnx.numpy_helper.to_array(item) for item in model.graph.initializer}
    del model.graph.initializer[:], model.graph.value_info[:]
    for node in model.graph.node:
        node.name = ""
    return typed(folder, precision, onnx.printer.to_text(model.graph), weights, N, opset=opset, **options)


@EXPORTERS
def test_log_softmax_from_pytorch(exporter):
    assert not nodes(converted(lambda x: x.log_softmax(-1), ["n", 8], exporter), "LogSoftmax", "Softmax")


def test_log_softmax_from_the_rule_for_a_loss():
    text = "g (float[n,8] x, int64[n] i) => (float y) { y = SoftmaxCrossEntropyLoss(x, i) }"
    assert not nodes(fixed(text, N, ranges={"i": (0, 7)}).model, "LogSoftmax", "Softmax")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_log_softmax_takes_no_logarithm_of_a_probability_in_the_engine(tmp_path, precision):
    text = "g (float[n,32] x) => (float[n,40] y) { logits = MatMul(x, w) y = LogSoftmax(logits) }"
    result = fixed_then_typed(tmp_path, precision, text, {"w": normal(32, 40, scale=1.5)})
    result.build()
    engine = result.path.with_suffix(".engine").read_bytes()
    kernels = b"".join(re.findall(rb"__global__[^\0]*", engine)).decode()
    if not kernels:
        pytest.skip("only TensorRT-RTX keeps its kernels as text")
    steps = set(re.findall(r"= __myln_(exp|div|log)___myln_([a-z0-9]+)", kernels))
    assert steps == {("exp", "float"), ("log", "float")}


@EXPORTERS
def test_log_sum_exp_from_pytorch(exporter):
    assert not nodes(converted(lambda x: x.logsumexp(1), ["n", 8], exporter), "ReduceLogSumExp")


@pytest.mark.parametrize("keepdims", [0, 1])
def test_log_sum_exp_is_right_for_large_and_infinite_values(keepdims):
    text = f"g (float[n,2] x) => (float[] y) {{ y = ReduceLogSumExp <keepdims={keepdims}> (x, axes) }}"
    result = fixed(text, N, constants={"axes": [-1]}, build=True)
    assert not nodes(result.model, "ReduceLogSumExp")
    x = np.float32([[500, 500], [-np.inf, -np.inf], [np.inf, 0]])
    np.testing.assert_allclose(result.run({"x": x})[0].ravel(), [500 + np.log(2), -np.inf, np.inf], rtol=1e-6)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_grid_sample_keeps_its_interpolation_when_bf16_raises_the_opset(tmp_path, mode):
    text = f"""g (float[n,16,6,6] x, float[n,4,4,2] grid) => (float[n,16,4,4] y) {{
        features = Conv(x, w)  y = GridSample <mode="{mode}"> (features, grid) }}"""
    result = typed(tmp_path, "bf16", text, {"w": normal(16, 16, 1, 1)}, N, opset=18)
    assert not {attribute(node, "mode") for node in nodes(onnx.load(result.path), "GridSample")} & {b"linear", b"cubic"}
    assert result.check.status == "passed"


def assert_no_negative_pad(model):
    amounts = [constant(model, node.input[1]) for node in nodes(model, "Pad")]
    assert not any(pads is not None and pads.min() < 0 for pads in amounts)


@EXPORTERS
def test_a_negative_pad_from_pytorch(exporter):
    assert_no_negative_pad(converted(lambda x: functional.pad(x, (-1, 2, 1, -2)), ["n", 5, 6], exporter))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_a_negative_pad_in_each_mode(mode):
    text = f'g (float[n,6] x) => (float[] y) {{ y = Pad <mode="{mode}"> (x, pads) }}'
    assert_no_negative_pad(fixed(text, N, constants={"pads": [0, -1, 0, 2]}, build=True).model)


@pytest.mark.parametrize(("condition", "bound"), [("ReduceMean <keepdims=0> (x)", 0.5), ("Size(x)", 2.5)])
def test_branches_that_differ_in_a_dynamic_size(condition, bound):
    text = f"""g (float[n] x, int64[n] i) => (float[] y) <float bound = {{{bound}}}> {{
        measure = {condition}  real = Cast <to=1> (measure)  c = Greater(real, bound)
        y = If(c) <then_branch = t () => (float[] a) {{ a = Concat <axis=0> (x, x) }},
                   else_branch = e () => (float[] b) {{ b = Gather(x, i) }}> }}"""
    feeds = [{"x": np.full(n, fill, np.float32), "i": np.zeros(n, np.int64)} for n, fill in ((3, 1), (2, 0))]
    model = fixed(text, N, ranges={"i": (0, 0), "x": (0, 1)}, feeds=feeds, build=True).model
    (branching,) = nodes(model, "If")
    for feed in feeds:
        shapes = []
        for taken in (True, False):
            branching.input[0] = f"always_{taken}_{len(feed['x'])}"
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(taken), branching.input[0]))
            shapes.append(measured(model, [branching.output[0]], feed)[0].shape)
        assert shapes[0] == shapes[1]


def test_trilu_states_its_triangle():
    (node,) = nodes(fixed("g (float[n,4,4] x) => (float[n,4,4] y) { y = Trilu(x) }", N).model, "Trilu")
    assert attribute(node, "upper") == 1


def assert_kernel_shapes_are_stated(model):
    computed = [node for node in nodes(model, "Conv") if any(constant(model, name) is None for name in node.input[1:])]
    assert computed and all(attribute(node, "kernel_shape") for node in computed)


def test_a_convolution_with_a_computed_weight_states_its_kernel():
    assert_kernel_shapes_are_stated(
        fixed("g (float[n,2,6] x, float[3,2,2] w) => (float[] y) { y = Conv(x, w) }", N).model
    )


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_convolution_with_a_quantised_weight_states_its_kernel(tmp_path, precision):
    text = "g (float[n,16,6,6] x) => (float[n,16,4,4] y) { y = Conv(x, w) }"
    data = {"x": normal(16, 16, 6, 6, scale=1)}
    result = typed(tmp_path, precision, text, {"w": normal(16, 16, 3, 3)}, N, data, calibration={"search": False})
    assert_kernel_shapes_are_stated(onnx.load(result.path))


def assert_ranks_inner_axes(model):
    ranking = nodes(model, "TopK", "ArgMax", "ArgMin", "Hardmax")
    ranks = [len(tensor_type(model, node.input[0]).shape.dim) for node in ranking]
    assert ranking and all(
        rank - attribute(node, "axis") % rank <= 4 for node, rank in zip(ranking, ranks, strict=True)
    )


@EXPORTERS
def test_ranking_along_an_outer_axis_from_pytorch(exporter):
    assert_ranks_inner_axes(converted(lambda x: (x.argmax(0), *torch.topk(x, 2, 1)), [3, 4, "n", 2, 2, 2], exporter))


@pytest.mark.parametrize("step", ["ArgMin <axis=0>", "ArgMax <axis=-5, keepdims=0>", "Hardmax <axis=0>"])
def test_ranking_along_an_outer_axis(step):
    text = f"g (float[3,n,2,2,2] x) => ({'float' if 'Hard' in step else 'int64'}[] y) {{ y = {step} (x) }}"
    assert_ranks_inner_axes(fixed(text, N, build=True).model)


def assert_means_are_in_fp32(model):
    assert {tensor_type(model, node.output[0]).elem_type for node in nodes(model, "Mean")} == {onnx.TensorProto.FLOAT}


def test_mean_stays_out_of_fp16(tmp_path):
    text = "g (float[n,32] x) => (float[n,32] y) { a = MatMul(x, w) b = MatMul(a, w) m = Mean(a, b) y = MatMul(m, w) }"
    assert_means_are_in_fp32(onnx.load(typed(tmp_path, "fp16", text, {"w": normal(32, 32)}, N).path))


def test_mean_in_a_half_model():
    text = "g (float16[n,4] a, float16[n,4] b) => (float16[n,4] y) { y = Mean(a, b) }"
    halved = lambda feed: [((feed["a"].astype(np.float32) + feed["b"]) / 2).astype(np.float16)]  # noqa: E731
    assert_means_are_in_fp32(fixed(text, N, expected=halved, build=True).model)


@pytest.mark.parametrize(
    "text",
    [
        "g (int64[5000] x) => (int64[] y) { y = CumSum(x, last) }",
        "g (int64[5000] x) => (int64[] y) { y = CumSum <exclusive=1, reverse=1> (x, last) }",
        "g (int32[1,1,1,2,1,1,1,5000] x) => (int32[] y) { y = CumSum(x, last) }",
        "g (int32[5000] x) => (int64[] y) { found = NonZero(x)  y = CumSum(found, last) }",
    ],
    ids=["int64", "backwards", "eight axes", "a length from the data"],
)
def test_no_cumulative_sum_is_a_long_loop(text):
    model = fixed(text, constants={"last": -1}, ranges={"x": (0, 9)}, probes=1, build=True).model
    sums, described = nodes(model, "CumSum"), tensor_type(model, "x")
    ones = np.ones(
        [size.dim_value for size in described.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(described.elem_type)
    )
    results = measured(model, [node.output[0] for node in sums], {"x": ones})
    turns = [result.shape[constant(model, node.input[1]).item()] for node, result in zip(sums, results, strict=True)]
    assert max(turns) < 100
