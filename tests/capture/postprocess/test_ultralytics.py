"""The YOLO recipe, against Ultralytics' own suppression. The project does not depend on it: install it to run these."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import pth2trt
from pth2trt.pipeline.config.user_code import resolve
from pth2trt.pipeline.errors import InputError
from support.command_line import PROGRAM, PROJECT, Repo
from support.convert import exported

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
CONFIG = "yolo11n_video.yaml"


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    pytest.importorskip("ultralytics")
    ignored = shutil.ignore_patterns("build", "__pycache__")
    return Repo(shutil.copytree(PROJECT / "configs", tmp_path / "configs", ignore=ignored))


def example(name, *arguments):
    return resolve(f"models/{name}", PROJECT / "configs", None)(*arguments)


def run(repo):
    done = subprocess.run([*PROGRAM, "run", repo.path / CONFIG, "--out", repo.out], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (repo.out / "yolo11n_video.fp16.engine").stat().st_size > 1 << 20
    return pth2trt.load(repo.out, "fp32", runtime="onnxruntime")


def assert_ultralytics_detections(engine, model, frames):
    """Returns the engine's result and the model's."""
    from ultralytics.utils.nms import non_max_suppression

    with torch.no_grad():
        result = model(frames.flip(-1).permute(0, 3, 1, 2).contiguous() / 255)[0]
    got = engine(image=frames.numpy())
    anchors = result[0] if isinstance(result, tuple) else result
    expected = non_max_suppression(anchors, 0.25, 0.45, max_det=100, nc=model.model[-1].nc, max_time_img=sys.maxsize)
    assert got["count"].tolist() == list(map(len, expected))
    assert got["count"].any()
    columns = [got["boxes"], got["scores"], got["labels"], *([got["extras"]] if "extras" in got else [])]
    for index, want in enumerate(expected):
        rows = np.column_stack([values[index] for values in columns])
        np.testing.assert_allclose(rows[: len(want)], want, rtol=1e-4, atol=1e-3)
        assert not rows[len(want) :].any()
    return got, result


def test_the_recipe_gives_ultralytics_detections_at_every_batch(repo):
    engine, model = run(repo), example("yolo11.py:untrained")
    frames = torch.cat(list(example("photos.py:frames", 32, 384, 640)))
    for batch in range(1, 17):
        got, _ = assert_ultralytics_detections(engine, model, frames[16 : 16 + batch])
    assert list(got) == ["boxes", "scores", "labels", "count"]


@pytest.mark.parametrize(("task", "columns"), [("seg", 32), ("pose", 51)])
def test_masks_and_keypoints_are_carried_along_at_any_sides(repo, task, columns):
    repo.edit(CONFIG, "untrained ", f"untrained\n  args: [yolo11n-{task}.yaml] ")
    repo.edit(CONFIG, "3, 384, 640]", "3, height, width]")
    repo.edit(
        CONFIG, "{min: 1, opt: 4, max: 16}", "[1, 2, 3]\n  height: [32, 192, 256, 32]\n  width: [32, 256, 320, 32]"
    )
    repo.edit(CONFIG, "count: 16, height: 384, width: 640", "count: 8, height: 192, width: 256")
    engine, model = run(repo), example("yolo11.py:untrained", f"yolo11n-{task}.yaml")
    got, result = assert_ultralytics_detections(engine, model, next(example("photos.py:frames", 4, 224, 288))[:3])
    assert got["extras"].shape == (3, 100, columns)
    assert ("prototypes" in got) == (task == "seg")
    if task == "seg":
        np.testing.assert_allclose(got["prototypes"], result[1], atol=1e-3)


def test_rotated_boxes_are_refused(repo):
    from ultralytics import YOLO

    with pytest.raises(InputError, match="its boxes are rotated"):
        exported(YOLO("yolo11n-obb.yaml").model, {"image": [1, 3, 64, 64]}, postprocess={"nms": {"format": "yolo"}})
