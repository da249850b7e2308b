import pytest

from pth2trt.pipeline.config import Config
from pth2trt.pipeline.config.profile import TensorSpec
from pth2trt.pipeline.errors import InputError
from pth2trt.pipeline.runner.stage import Export

IMAGE = {"shape": ["batch", 3, 32, "width"], "range": [0, 1]}
PLAIN = {"inputs": {"image": IMAGE}, "dims": {"batch": [1, 4], "width": [8, 64]}}
CAMERA = {"dtype": "uint8", "layout": "nhwc", "channels": "bgr"}


def config(frame=None, nms=None, **keys):
    around = {"preprocess": frame and {"image": frame}, "postprocess": nms and {"nms": nms}}
    return Config.from_dict({**PLAIN, **around, **keys})


def test_the_engine_takes_the_frame_and_the_model_its_own_input():
    read = config({"dtype": "U8", "layout": "NHWC"}, {"format": "YOLOX"})
    assert read.profile.inputs == (TensorSpec("image", ("batch", 32, "width", 3), "uint8", (0, 255)),)
    assert read.model_inputs == config().profile.inputs
    assert (read.postprocess.nms.format, read.warnings) == ("yolov5", ())


def test_each_change_makes_the_export_stale_and_without_them_no_key_is_added():
    half = {"image": {**IMAGE, "dtype": "float16"}}
    configs = [config(), config(CAMERA), config({**CAMERA, "channels": "rgb"}), config({**CAMERA, "mean": 0.1})]
    configs += [config(CAMERA, inputs=half), config(nms={"format": "yolo"}), config(nms={"iou": 0.5})]
    digests = [Export().settings_digests(each) for each in configs]
    assert all(one not in digests[:index] for index, one in enumerate(digests))
    assert digests[0].keys().isdisjoint({"preprocess", "postprocess"})


def test_frames_that_miss_the_models_range_get_a_warning():
    (warning,) = config(CAMERA, inputs={"image": {**IMAGE, "range": [0, 255]}}).warnings
    assert warning.message == "`preprocess` takes `image` to values from 0 to 1, but its `range` is [0, 255]"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"preprocess": {"imgae": CAMERA}}, "names `imgae`, which is not in `inputs`"),
        ({"frame": CAMERA, "inputs": {"image": {**IMAGE, "dtype": "uint8"}}}, "but `image` is uint8"),
        ({"frame": CAMERA, "inputs": {"image": ["batch", "width"]}}, "`preprocess.image.layout` needs an image"),
        ({"frame": CAMERA, "inputs": {"image": ["batch", 1, 8, "width"]}}, "no axis of 3 or 4 colours"),
        ({"frame": {"mean": [0.5, 0.5]}}, "has 2 numbers, but `image` has 3"),
        ({"frame": {"std": 0}}, "`preprocess.image.std.0` must be greater than 0"),
        ({"frame": {**CAMERA, "mean": [124, 116, 104]}}, "too large for pixels that are scaled to 0 to 1"),
        ({"frame": CAMERA, "data": {"images": "photos", "mean": 0.5}}, "`data.mean` is not what `preprocess` applies"),
        ({"frame": CAMERA, "state": {"image": "output"}}, "which is state"),
        ({"nms": {"format": "ssd"}}, "`postprocess.nms.format` must be 'yolo'"),
        ({"nms": {"score": 25}}, "`postprocess.nms.score` must be less than 1"),
        ({"nms": {"conf": 0.5}}, "did you mean `score`"),
        ({"nms": {"candidates": 10}}, "fewer `candidates` than its `max_detections`"),
    ],
)
def test_a_mistake_names_its_cause(keys, cause):
    with pytest.raises(InputError) as refusal:
        config(**keys)
    assert any(cause in f"{found.message} {found.help}" for found in refusal.value.diagnostics)
