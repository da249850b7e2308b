import numpy as np
import pytest
import torch
from torch import nn

from pth2trt.pipeline.checks.references import load_references, typical
from pth2trt.pipeline.export import export_model
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from support.convert import config_for, convert, exported, module_of

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CAMERA = {"dtype": "uint8", "layout": "nhwc", "channels": "bgr", "mean": MEAN, "std": STD}


def frames(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def normalised(bgr):
    return ((bgr[..., ::-1] / 255 - MEAN) / STD).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_the_graph_and_the_references_start_from_the_frame(exporter):
    model = module_of(lambda image, gain: image.view(image.shape[0], -1) * gain)
    inputs = {"image": ["batch", 3, "height", "width"], "gain": [1]}
    dims = {"batch": (1, 2, 3), "height": (1, 4, 9), "width": (1, 5, 9)}
    result = convert(
        model, inputs, dims, exporter == "dynamo", preprocess={"image": CAMERA}, export={"exporter": exporter}
    )
    for frame in (frames(3, 7, 2, 3), frames(1, 1, 1, 3)):
        got = GraphRunner(result.fixed_path).run({"image": frame, "gain": np.array([2], np.float32)})["output"]
        np.testing.assert_allclose(got, 2 * normalised(frame).reshape(len(frame), -1), atol=1e-5)
    for reference in typical(load_references(result.references)):
        frame, gain = reference.inputs().values()
        assert frame.dtype == np.uint8
        np.testing.assert_allclose(reference.outputs()["output"].ravel(), gain * normalised(frame).ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "keys", "frame", "expected"),
    [
        ([3, 5, 6], {"dtype": "uint8", "scale": 1}, frames(3, 5, 6), lambda x: x),
        ([2, 1, 5, 6], {"dtype": "uint8", "layout": "nhwc"}, frames(2, 5, 6, 1), lambda x: x.reshape(2, 1, 5, 6) / 255),
        (
            [1, 4, 5, 6],
            {"channels": "bgr", "std": 0.5},
            frames(1, 4, 5, 6) / np.float32(255),
            lambda x: x[:, [2, 1, 0, 3]] * 2,
        ),
        (
            [1, 5, 6, 3],
            {"dtype": "uint8", "layout": "nhwc", "mean": MEAN},
            frames(1, 5, 6, 3),
            lambda x: x / 255 - MEAN,
        ),
        (
            [1, 5, 6, 3],
            {"dtype": "float16", "layout": "nchw"},
            frames(1, 3, 5, 6).astype("f2"),
            lambda x: x.transpose(0, 2, 3, 1),
        ),
    ],
)
def test_other_kinds_of_frame(shape, keys, frame, expected):
    result = exported(module_of(torch.clone), {"image": shape}, preprocess={"image": keys})
    got = GraphRunner(result.exported_path).run({"image": frame})["output"]
    np.testing.assert_allclose(got, expected(frame), atol=1e-6)


def test_a_saved_program_is_held_to_its_own_axes(tmp_path):
    model, example = nn.Conv2d(3, 2, 1).eval(), (torch.zeros(2, 3, 6, 8),)
    program = torch.export.export(model, example, dynamic_shapes=({2: torch.export.Dim("height", max=16)},))
    torch.export.save(program, tmp_path / "net.pt2")
    sections = {"model": {"file": "net.pt2"}, "preprocess": {"image": CAMERA}}
    config = config_for({"image": [2, 3, "height", 8]}, {"height": (4, 6, 16)}, tmp_path, **sections)
    export_model(config, tmp_path / "model.onnx", tmp_path / "references.npz")
    (got,) = GraphRunner(tmp_path / "model.onnx").run({"image": frames(2, 11, 8, 3)}).values()
    want = model(torch.tensor(normalised(frames(2, 11, 8, 3))).float())
    np.testing.assert_allclose(got, want.detach(), atol=1e-5)
