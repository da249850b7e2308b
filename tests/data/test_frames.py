import numpy as np
import pytest
from PIL import Image

from pth2trt.pipeline.config import Config
from pth2trt.pipeline.data import batches
from pth2trt.pipeline.errors import InputError

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CAMERA = {"dtype": "uint8", "layout": "nhwc", "channels": "bgr", "mean": MEAN, "std": STD}
BGR = np.random.default_rng(0).integers(0, 256, (5, 6, 8, 3), np.uint8)
OWN = ((BGR[..., ::-1] / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)
PLANAR = BGR.transpose(0, 3, 1, 2)


def read(folder, data, frame=CAMERA):
    keys = {"inputs": {"image": ["batch", 3, 6, 8]}, "dims": {"batch": [1, 2, 2]}, "preprocess": {"image": frame}}
    return np.concatenate([feed["image"] for feed in batches(Config.from_dict({**keys, "data": data}, folder))])


def from_file(folder, array, frame=CAMERA):
    np.savez(folder / "data.npz", image=array)
    return read(folder, "data.npz", frame)


@pytest.mark.parametrize("stored", [BGR, BGR.astype(np.float32), BGR[:, None], OWN, OWN[:, None]])
def test_frames_and_the_models_own_inputs_give_the_same_frames(tmp_path, stored):
    got = from_file(tmp_path, stored)
    assert got.dtype == np.uint8
    np.testing.assert_array_equal(got, BGR)


@pytest.mark.parametrize(
    ("keys", "frames"),
    [
        ({"dtype": "uint8"}, PLANAR),
        ({"scale": "1/255"}, PLANAR.astype(np.float32)),
        ({}, PLANAR.astype(np.float32) / 255),
    ],
)
def test_in_one_layout_the_values_tell_them_apart(tmp_path, keys, frames):
    frame = {"channels": "bgr", "mean": MEAN, "std": STD, **keys}
    for stored in (frames, OWN):
        np.testing.assert_allclose(from_file(tmp_path, stored, frame), frames, atol=1e-4)


def test_a_factory_may_yield_either(tmp_path):
    np.savez(tmp_path / "both.npz", frames=BGR[:2], own=OWN[2:4])
    code = f"import numpy\ndef load():\n    yield from numpy.load({str(tmp_path / 'both.npz')!r}).values()\n"
    (tmp_path / "either.py").write_text(code)
    np.testing.assert_array_equal(read(tmp_path, "either.py:load"), BGR[:4])


@pytest.mark.parametrize("stored", [BGR / 255, PLANAR, OWN * 9])
def test_what_is_neither_is_bad_input(tmp_path, stored):
    with pytest.raises(InputError, match="neither a raw frame nor what `preprocess` makes of one") as refusal:
        from_file(tmp_path, stored)
    assert "uint8 [batch, 6, 8, 3]" in refusal.value.diagnostics[0].help


@pytest.mark.parametrize(
    ("frame", "data", "expected"),
    [
        (CAMERA, {}, BGR),
        (CAMERA, {"mean": MEAN, "std": STD, "scale": "1/255"}, BGR),
        ({"dtype": "uint8", "layout": "nhwc"}, {}, BGR[..., ::-1]),
        ({"dtype": "uint8", "scale": 1}, {"channels": "bgr"}, PLANAR),
        ({"mean": MEAN}, {}, PLANAR[:, ::-1] / 255),
        ({"mean": [124, 116, 104]}, {}, PLANAR[:, ::-1]),
        ({"scale": "1/255"}, {}, PLANAR[:, ::-1]),
    ],
)
def test_images_are_read_as_raw_frames(tmp_path, frame, data, expected):
    for number, bgr in enumerate(BGR):
        Image.fromarray(bgr[..., ::-1]).save(tmp_path / f"{number}.png")
    np.testing.assert_allclose(read(tmp_path, {"images": "*.png", **data}, frame), expected, atol=1e-6)
