import numpy as np
import pytest

from pth2trt.pipeline.checks.edge_values import edge_feeds
from pth2trt.pipeline.checks.probes import random_feed
from support.convert import config_for

DIMS = {"batch": (1, 2, 8), "length": (1, 8, 32)}
SIZES = {"batch": 3, "length": 9}
TEXT = {
    "ids": {"shape": ["batch", "length"], "dtype": "int64", "range": [0, 999]},
    "attention_mask": {"shape": ["batch", "length"], "dtype": "int64", "kind": "mask"},
    "ignored": {"shape": ["batch", "length"], "dtype": "bool", "kind": "padding"},
    "lengths": {"shape": ["batch"], "dtype": "int32", "length_of": "length"},
}


@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        ("float32", [-1, 1]),
        ("float32", [3, 3]),
        ("float32", [-1e38, 1e38]),
        ("float16", [0, 65504]),
        ("float64", [-5, -4.5]),
        ("uint8", [0, 255]),
        ("int8", [-128, -3]),
        ("int64", [-(2**63), 2**63 - 1]),
        ("int64", [2**60 + 1, 2**60 + 3]),
        ("bool", [0, 1]),
    ],
)
@pytest.mark.parametrize("shape", [[], [5], ["batch", "length", 2]])
def test_every_value_lies_in_the_declared_range(dtype, bounds, shape):
    profile = config_for({"x": {"shape": shape, "dtype": dtype, "range": bounds}}, DIMS).profile
    for name, feed in edge_feeds(profile, SIZES, constants=[0.5, 7, -1000]):
        assert feed["x"].dtype == dtype and feed["x"].shape == profile.shapes_at(SIZES)["x"], name
        low, high = np.array(bounds, dtype)
        assert ((low <= feed["x"]) & (feed["x"] <= high)).all(), name


def test_masks_lengths_and_ids_agree_on_the_padding():
    feeds = dict(edge_feeds(config_for(TEXT, DIMS).profile, SIZES, constants=[7]))
    for name, feed in feeds.items():
        assert (feed["attention_mask"] == ~feed["ignored"]).all(), name
        assert (feed["lengths"] == np.maximum(feed["attention_mask"].sum(1), 1)).all(), name
        assert feed["lengths"].max() == 9, name
    right, left = (feeds[f"padding on the {side}, with the id 7"] for side in ("right", "left"))
    assert right["attention_mask"][-1].tolist() == left["attention_mask"][-1, ::-1].tolist() == [1] * 3 + [0] * 6
    assert (left["ids"][left["ignored"]] == 7).all()
    assert feeds["a row that is all padding, with the id 7"]["attention_mask"].sum(1).tolist() == [9, 9, 0]
    assert feeds["no padding, with the id 7"]["attention_mask"].all()


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_masks_pad_on_the_right_and_leave_no_row_empty(seed):
    mask = random_feed(config_for(TEXT, DIMS).profile, {"batch": 8, "length": 32}, seed)["attention_mask"]
    assert (np.diff(mask) <= 0).all() and mask[:, 0].all() and mask.all(1).any() and not mask.all()


def test_only_a_mask_that_is_guessed_from_its_name_is_also_scattered():
    guessed = {"attention_mask": {"shape": ["batch", "length"], "dtype": "int64"}}
    assert "a scattered mask" in dict(edge_feeds(config_for(guessed, DIMS).profile, SIZES))
    assert "a scattered mask" not in dict(edge_feeds(config_for(TEXT, DIMS).profile, SIZES))
