"""`preprocess` and `postprocess` through the commands, in each precision."""

import shutil

import numpy as np
import onnx
import pytest
from PIL import Image
from skimage.data import astronaut

import pth2trt
from support import detectors
from support.command_line import Repo

CONFIG = """\
model: {factory: "detectors.py:Detector", kwargs: {extras: 2}}
inputs:
  image: {shape: [batch, 3, 48, width], range: [0, 1]}
dims:
  batch: {min: 1, opt: 4, max: 6}
  width: {min: 8, opt: 64, max: 96, step: 8}
preprocess:
  image: {dtype: uint8, layout: nhwc, channels: bgr}
postprocess:
  nms: {format: yolo, classes: 3, score: 0.35, max_detections: 30}
data: {images: photos}
precision: [fp32, fp16, int8]
"""
PHOTO = astronaut()[::2, ::2]


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("detector"))
    shutil.copy(detectors.__file__, repo.path)
    (repo.path / "model.yaml").write_text(CONFIG)
    (repo.path / "photos").mkdir()
    for number in range(16):
        top, left = (48 * place for place in divmod(number, 4))
        Image.fromarray(PHOTO[top : top + 48, left : left + 64]).save(repo.path / f"photos/{number}.png")
    repo.run("run", "model.yaml")
    return repo


def test_the_folder_takes_frames_and_gives_detections(detector):
    (frame,) = detector.manifest["inputs"]
    assert (frame["name"], frame["shape"], frame["dtype"]) == ("image", ["batch", 48, "width", 3], "uint8")
    rgb = np.stack([PHOTO[top : top + 48, 90:178] for top in range(5, 200, 40)])
    got = pth2trt.load(detector.out, "fp32", runtime="onnxruntime")(image=np.ascontiguousarray(rgb[..., ::-1]))
    expected = detectors.Detector(extras=2).expected(rgb.transpose(0, 3, 1, 2) / np.float32(255), 0.35, 0.45, 30)
    assert min(detectors.assert_detections(got, expected, 30)) > 3


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_layers_go_to_low_precision_and_the_suppression_does_not(detector, precision):
    checks = {(check["name"], check["precision"]): check for check in detector.manifest["checks"]}
    assert checks["precision", precision]["figures"]["share"] > 0.5
    assert checks["precision", precision]["figures"]["agreement"] > 0.85
    graph = onnx.load(detector.out / f"model.{precision}.tensorrt.onnx").graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    (suppression,) = (node for node in graph.node if node.op_type == "NonMaxSuppression")
    assert {types[name] for name in (suppression.input[0], "boxes", "scores")} == {onnx.TensorProto.FLOAT}


def test_the_folder_alone_builds_and_verifies(detector, tmp_path):
    away = Repo(tmp_path)
    shutil.copytree(detector.out, away.out)
    (away.out / "model.fp16.engine").unlink()
    assert away.actions("build", away.out, "--precision", "fp16")["build.fp16"] == "made"
    away.run("verify", away.out, "--precision", "fp16")
    assert away.statuses()["precision", "fp16"] == "passed"
