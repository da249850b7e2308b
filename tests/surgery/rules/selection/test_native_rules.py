"""Classic TensorRT is not run: the graphs are held to what its headers and its plugins' source ask of them."""

import numpy as np
import onnx
import pytest
import torch
from torchvision import ops

from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from support.graphs import fixed

N = {"n": (1, 9, 300)}


def classic(graph, dims=N, **options):
    return fixed(graph, dims, target="tensorrt", **options)


def node_of(result, operator):
    (node,) = (node for node in result.model.graph.node if node.op_type == operator)
    return node


def operands_of(result, operator, feed):
    model = onnx.ModelProto()
    model.CopyFrom(result.model)
    del model.graph.output[:]
    for index, name in enumerate(node_of(result, operator).input):
        model.graph.node.append(onnx.helper.make_node("Identity", [name], [f"operand{index}"]))
        model.graph.output.add(name=f"operand{index}")
    return list(GraphRunner(model.SerializeToString()).run(feed).values())


def test_nonzero_gets_no_int64():
    result = classic("g (int64[n] x) => (int64[1,?] y) { y = NonZero (x) }", ranges={"x": (-1, 1)})
    assert operands_of(result, "NonZero", {"x": np.int64([0, 1 << 32])})[0].tolist() == [False, True]


def nms(classes=1, floor="", then="y = Identity (kept)", result="int64[?,3] y"):
    return f"""g (float[1,n,4] boxes, float[1,{classes},n] scores) => ({result})
        <int64[1] limit = {{7}}, float[1] iou = {{0.5}}, float[1] floor = {{-1.5}}, int64[1] zero = {{0}}> {{
        kept = NonMaxSuppression (boxes, scores, limit, iou {floor})
        {then}
    }}"""


def tied(classes, count=200):
    generator = np.random.default_rng(0)
    corners = generator.integers(0, 12, (1, count, 2))
    boxes = np.concatenate([corners, corners + generator.integers(1, 9, corners.shape)], 2)
    return {"boxes": np.float32(boxes), "scores": np.float32(generator.integers(-3, 1, (1, classes, count)))}


@pytest.mark.parametrize(("classes", "floor"), [(1, ""), (3, ", floor")])
def test_nms_leaves_the_layer_no_tie_no_order_of_classes_and_no_threshold_to_choose(classes, floor):
    feed = tied(classes)
    result = classic(nms(classes, floor), feeds=[feed])
    _, ranks, _, _, threshold = operands_of(result, "NonMaxSuppression", feed)
    alive = ranks > threshold
    np.testing.assert_array_equal(alive, feed["scores"] > (-1.5 if floor else -np.inf))
    assert len(np.unique(ranks[alive])) == alive.sum()
    # The layer gives its rows by falling score, whatever their class.
    selected = result.run(feed)[0]
    assert len(selected) == 7 * classes and (np.diff(ranks[tuple(selected.T)]) < 0).all()
    assert not result.ops["CumSum"] and not result.ops["Loop"]


def test_as_many_boxes_as_the_layer_takes_are_ranked_with_no_loop():
    result = classic(nms(), {"n": (0, 9, 4999)}, probes=0)
    assert not result.ops["Loop"]
    for count in (1, 2500, 2501, 4999):
        feed = tied(1, count)
        feed["scores"][0, 0, ::7] = -np.inf
        feed["scores"][0, 0, ::3] += np.linspace(0, 1, len(feed["scores"][0, 0, ::3]))
        ranks = operands_of(result, "NonMaxSuppression", feed)[1][0, 0]
        assert len(np.unique(ranks)) == count
        np.testing.assert_array_equal(np.argsort(-ranks), np.argsort(-feed["scores"][0, 0], kind="stable"))


def test_a_padded_result_of_nms_takes_no_size_from_the_count():
    then = """spare = Constant <value = int64[7,3] {0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}> ()
        longer = Concat <axis = 0> (kept, spare)
        y = Slice (longer, zero, limit, zero)"""
    result = classic(nms(then=then, result="int64[7,3] y"), feeds=[tied(1), tied(1, count=2)])
    varying = set(node_of(result, "NonMaxSuppression").output)
    for node in result.model.graph.node:
        sized_by = node.input[1:] if node.op_type == "GatherElements" else node.input
        if varying.intersection(sized_by):
            varying.update(node.output)
    assert "y" not in varying


def test_rows_cut_to_a_computed_count_take_it_from_a_nonzero():
    then = """shape = Shape <end = 1> (kept)
        y = Slice (scores, zero, shape, two)"""
    graph = nms(then=f"two = Constant <value_ints = [2]> () {then}", result="float[1,1,?] y")
    result = classic(graph, feeds=[tied(1), tied(1, count=2)])
    assert result.ops["NonZero"] == 1 and not result.ops["CumSum"]


def test_nms_in_a_loop_is_spelled_out():
    graph = """g (float[1,n,4] boxes, float[1,1,n] scores) => (int64 y)
        <int64[1] limit = {7}, float[1] iou = {0.5}, int64 turns = {2}, int64 zero = {0}> {
        y = Loop (turns, , zero) <body = b (int64 i, bool go, int64 sum) => (bool on, int64 next) {
            on = Identity (go)
            shift = Cast <to = 1> (i)
            moved = Add (boxes, shift)
            kept = NonMaxSuppression (moved, scores, limit, iou)
            total = ReduceSum <keepdims = 0> (kept)
            next = Add (sum, total)
        }>
    }"""
    result = classic(graph, probes=1)
    assert not result.ops["NonMaxSuppression"] and not result.ops["NonZero"]


SCATTERS = {
    "along an axis": ("float[3,6]", "int32[3,n]", "float[3,n]", 'ScatterElements <axis = 1, reduction = "add">'),
    "into a part": ("float[6,5]", "int64[n,3]", "float[n,3]", 'ScatterElements <reduction = "max">'),
    "by coordinates": ("float[6,6,4]", "int64[n,2]", "float[n,4]", 'ScatterND <reduction = "add">'),
    "of flags": ("bool[6]", "int64[n]", "bool[n]", 'ScatterElements <reduction = "add">'),
}


@pytest.mark.parametrize("case", SCATTERS)
def test_the_scatter_plugin_gets_whole_rows_and_int64_indices_from_zero(case):
    data, indices, updates, operator = SCATTERS[case]
    graph = f"g ({data} x, {indices} i, {updates} u) => ({data} y) {{ y = {operator} (x, i, u) }}"
    result = classic(graph, ranges={"i": (-6, 5)})
    feed = {}
    for value in result.model.graph.input:
        shape = [dim.dim_value or 9 for dim in value.type.tensor_type.shape.dim]
        feed[value.name] = np.full(shape, -1).astype(
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        )
    table, places, _ = operands_of(result, "ScatterElements", feed)
    axis = onnx.helper.get_node_attr_value(node_of(result, "ScatterElements"), "axis") if case != "into a part" else 0
    assert places.dtype == np.int64 and places.min() >= 0 and table.dtype != bool
    assert np.delete(table.shape, axis).tolist() == np.delete(places.shape, axis).tolist()
    assert not result.ops["Loop"] and not result.ops["TopK"]


def test_roi_align_states_its_sampling_and_survives_the_plugins_division_by_zero():
    graph = """g (float[2,3,8,8] x, float[n,4] boxes, int64[n] images) => (float[n,3,2,2] y) {
        y = RoiAlign <output_height = 2, output_width = 2> (x, boxes, images)
    }"""

    def expected(feed):
        x, boxes, images = map(torch.tensor, feed.values())
        boxes = torch.where((boxes[:, 2:] > boxes[:, :2]).all(1, keepdim=True), boxes, 0)
        return [ops.roi_align(x, torch.cat([images[:, None], boxes], 1), 2, aligned=True)]

    result = classic(graph, ranges={"boxes": (0, 8), "images": (0, 1)}, expected=expected)
    node = node_of(result, "RoiAlign")
    assert onnx.helper.get_node_attr_value(node, "sampling_ratio") == 0
    nan = onnx.numpy_helper.from_array(np.full((2, 3, 2, 2), np.nan, np.float32))
    node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, value=nan))
    boxes = np.float32([[1, 1, 1, 5], [1, 1, 4, 5]])
    (pooled,) = result.run({"x": np.ones((2, 3, 8, 8), np.float32), "boxes": boxes, "images": np.int64([0, 1])})
    assert (pooled[0] == 0).all() and np.isnan(pooled[1]).all()


@pytest.mark.parametrize(("strides", "native"), [((2, 2), True), ((2, 1), False)])
def test_deform_conv_is_kept_only_where_its_axes_are_alike(strides, native):
    size = f"4,{8 // strides[1]}"
    graph = f"""g (float[1,2,8,8] x, float[3,2,1,1] w, float[1,2,{size}] o, float[1,1,{size}] m) => (float[] y) {{
        y = DeformConv <strides = {list(strides)}> (x, w, o, , m)
    }}"""

    def expected(feed):
        x, weight, offset, mask = map(torch.tensor, feed.values())
        return [ops.deform_conv2d(x, offset, weight, stride=strides, mask=mask)]

    result = classic(graph, {}, expected=expected)
    assert result.ops["DeformConv"] == native
    assert not native or all(node_of(result, "DeformConv").input)


@pytest.mark.parametrize("options", ["", "<exclusive = 1>", "<reverse = 1>", "<exclusive = 1, reverse = 1>"])
def test_integers_are_counted_with_no_loop(options):
    graph = f"g (int64[2,n] x) => (int64[2,n] y) <int64 axis = {{-1}}> {{ y = CumSum {options} (x, axis) }}"
    result = classic(graph, {"n": (0, 9, 257)}, ranges={"x": (-9, 9)})
    assert not result.ops["CumSum"] and result.ops["Add"] == 9
