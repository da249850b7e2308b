from collections import Counter

import numpy as np
import onnx
import pytest
import torch

from pth2trt.pipeline.checks.jittered_graph import JitteredGraph
from pth2trt.pipeline.checks.references import load_references, typical
from pth2trt.pipeline.errors import InputError
from pth2trt.pipeline.export import check_export, export_model
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.graph.provenance import all_nodes
from pth2trt.pipeline.surgery import fix_graph
from support.convert import config_for, convert, exported, module_of
from support.detectors import Detector, assert_detections

IMAGE = {"image": {"shape": ["batch", 3, "height", "width"], "range": [0, 1]}}
DIMS = {"batch": (1, 2, 5), "height": (8, 32, 64, 8), "width": (8, 32, 64, 8)}
FIXED = {"image": {"shape": [2, 3, 48, 48], "range": [0, 1]}}


def images(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def nms(**keys):
    return {"postprocess": {"nms": keys}}


def messages(result):
    return " ".join(warning.message for warning in result.export.warnings)


def test_every_image_of_every_size_gets_its_own_detections(tmp_path):
    model, keys = Detector(), {"score": 0.4, "iou": 0.3, "max_detections": 12}
    result = convert(model, IMAGE, DIMS, **nms(**keys))
    assert [(spec.name, spec.shape, spec.dtype) for spec in result.export.outputs] == [
        ("boxes", ("batch", 12, 4), "float32"),
        ("scores", ("batch", 12), "float32"),
        ("labels", ("batch", 12), "int64"),
        ("count", ("batch",), "int64"),
    ]
    assert "NonMaxSuppression" not in result.ops

    config, classic = result.config, tmp_path / "classic.onnx"
    fix_graph(
        result.exported_path, tmp_path / "x.onnx", config.profile, config.fix, result.references, tmp_path, classic
    )
    assert Counter(node.op_type for node in all_nodes(onnx.load(classic).graph))["NonMaxSuppression"] == 1
    for graph in (result.exported_path, result.fixed_path, classic):
        runner, counts = GraphRunner(graph), []
        for batch in (images(5, 3, 8, 8), images(3, 3, 24, 16), images(4, 3, 56, 64), images(1, 3, 8, 8) * 0 + 0.5):
            counts += assert_detections(runner.run({"image": batch}), model.expected(batch, **keys), 12)
        assert {0, 1, 12} < set(counts)


@pytest.mark.parametrize(
    ("layout", "extras", "keys"),
    [
        ("yolo", 6, {"classes": 3}),
        ("yolo", 0, {"candidates": 20, "max_detections": 20}),
        ("yolo-transposed", 0, {"candidates": 500}),
        ("yolov5", 2, {"classes": 3}),
        ("boxes-scores", 0, {}),
    ],
)
def test_each_layout(layout, extras, keys):
    model, batch = Detector(layout, extras=extras), images(2, 3, 48, 48)
    result = convert(model, FIXED, build=False, **nms(format=layout, **keys))
    expected = model.expected(batch, **{key: keys[key] for key in keys.keys() - {"classes"}})
    got = GraphRunner(result.fixed_path).run({"image": batch})
    assert min(assert_detections(got, expected, keys.get("max_detections", 100))) > 3
    assert not result.export.warnings


def test_classes_do_not_suppress_each_other_and_close_overlaps_keep_their_digits():
    """The last of 80 classes, far from the origin, with overlaps a thousandth to each side of `iou`."""
    head = np.zeros((1, 84, 5), np.float32)
    shifts = [0, 0, *(8 * (1 - iou) / (1 + iou) for iou in (0.501, 0.499)), 0]
    head[0, :4] = [1200 + np.array(shifts) * [1, 1, 1, -1, 1], [1200] * 5, [8] * 5, [8] * 5]
    head[0, [83, 82, 83, 83, 4], range(5)] = [0.9, 0.8, 0.7, 0.6, 0.25]
    inputs = {"head": {"shape": [1, 84, 5], "range": [0, 1]}}
    result = convert(module_of(torch.clone), inputs, build=False, **nms(iou=0.5, max_detections=4))
    got = GraphRunner(result.fixed_path).run({"head": head})
    assert got["labels"].tolist() == [[79, 78, 79, 0]]
    np.testing.assert_allclose(got["scores"], [[0.9, 0.8, 0.6, 0]])


def test_other_outputs_are_kept_and_the_references_hold_detections():
    model = Detector(extras=4)
    both = module_of(lambda image: {"pred": model(image), "prototypes": image[:, :2] * 2})
    both.inner = model
    result = exported(both, FIXED, **nms(classes=3))
    names = ["boxes", "scores", "labels", "count", "extras", "prototypes"]
    assert list(result.export.structure["dict"]) == [spec.name for spec in result.export.outputs] == names
    for reference in typical(load_references(result.references)):
        assert_detections(reference.outputs(), model.expected(reference.inputs()["image"]))
    assert check_export(result.exported_path, result.references).status == "passed"


def test_the_checks_can_round_the_graph_another_way():
    """Their noise must not turn the padding into detections, or no tie could be told from a fault."""
    model, batch = Detector(), images(2, 3, 48, 48)
    result = exported(model, FIXED, **nms(candidates=200))
    assert_detections(JitteredGraph(result.exported_path)({"image": batch}, 1, 0), model.expected(batch))


def test_a_model_that_finds_nothing_converts_with_a_warning():
    result = convert(Detector(bias=-20), FIXED, build=False, outputs=["boxes", "scores", "labels", "count"], **nms())
    assert "no probe has a score above 0.25" in messages(result)


def test_real_images_are_stretched_to_the_other_sizes(tmp_path):
    np.savez(tmp_path / "real.npz", image=images(2, 3, 32, 32))
    result = exported(Detector(), IMAGE, DIMS, data=str(tmp_path / "real.npz"), **nms())
    assert {
        reference.origin for reference in typical(load_references(result.references)) if reference.sizes["height"] == 64
    } == {"data"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("opset", [11, 17])
def test_an_onnx_file_gets_both_sections_in_its_own_opset(tmp_path, opset):
    model, file = Detector(extras=2), tmp_path / "net.onnx"
    axes = {"images": {0: "batch"}}
    example = (torch.rand(2, 3, 48, 48),)
    torch.onnx.export(
        model, example, file, dynamo=False, opset_version=opset, input_names=["images"], dynamic_axes=axes
    )
    saved = onnx.load(file)
    onnx.helper.set_model_props(saved, {"author": "Ultralytics", "names": str(dict(enumerate("abc")))})
    onnx.save(saved, file)
    frame = {"dtype": "uint8", "layout": "nhwc", "channels": "bgr", "mean": [0, 0.1, 0.2], "std": 0.9}
    sections = {"model": {"file": "net.onnx"}, "preprocess": {"image": frame}, **nms()}
    config = config_for({"image": ["batch", 3, 48, 48]}, {"batch": (1, 2, 4)}, tmp_path, **sections)
    graph, fixed, references = (tmp_path / name for name in ("model.onnx", "fixed.onnx", "references.npz"))
    export_model(config, graph, references)
    assert fix_graph(graph, fixed, config.profile, config.fix, references, tmp_path).check.status == "passed"
    frames = np.random.default_rng(0).integers(0, 256, (3, 48, 48, 3), np.uint8)
    pixels = ((frames[..., ::-1] / 255 - [0, 0.1, 0.2]) / 0.9).transpose(0, 3, 1, 2).astype(np.float32)
    assert min(assert_detections(GraphRunner(fixed).run({"image": frames}), model.expected(pixels))) > 3


@pytest.mark.parametrize(
    ("model", "dims", "keys", "cause", "advice"),
    [
        (module_of(lambda x: x.mean((2, 3))), None, {}, "the model returns 'output' [2, 3]", "`outputs`"),
        (module_of(lambda x: x.flatten(2)), None, {}, "too few columns for a class", "`format`"),
        (Detector(), None, {"classes": 80}, "too few columns for 80 classes", "`classes`"),
        (Detector(extras=4), None, {}, "column 7 of 'output' [2, 11, 36] holds values outside", "`classes: 3`"),
        (Detector("yolov5"), None, {}, "outside 0 to 1", "`format: yolo-transposed`, or `yolov5`"),
        (Detector(), DIMS, {"format": "yolov5"}, "columns at one size", "`format: yolo`"),
        (Detector("boxes-scores"), None, {"format": "boxes-scores", "classes": 9}, "9 classes", "`classes`"),
        (Detector("boxes-scores"), None, {}, "'boxes' [2, 36, 4]", "`format: boxes-scores`"),
        (Detector(), None, {"format": "boxes-scores"}, "the model returns 'output' [2, 7, 36]", "`format`"),
    ],
)
def test_an_output_that_does_not_fit_the_format_is_bad_input(model, dims, keys, cause, advice):
    with pytest.raises(InputError) as refusal:
        exported(model, IMAGE if dims else FIXED, dims, **nms(**keys))
    (found,) = refusal.value.diagnostics
    assert f"`format: {keys.get('format', 'yolo')}` reads" in found.message
    assert cause in found.message
    assert advice in found.help


def test_an_output_with_the_name_of_a_detection_must_be_renamed():
    model = module_of(lambda x: {"head": x * 1, "count": x.sum((1, 2))})
    with pytest.raises(InputError, match="needs the name 'count', which another output has"):
        exported(model, {"x": {"shape": [1, 6, 9], "range": [0, 1]}}, **nms())
