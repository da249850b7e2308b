import re

import numpy as np
import pytest
import yaml

from pth2trt.pipeline.data.ranges import range_warnings


def warnings_for(repo, name, entry, values):
    config = repo.config(inputs={name: {"shape": [len(values)], **entry}})
    return range_warnings(config, [{name: np.asarray(values).astype(config.profile.inputs[0].dtype)}])


def between(low, high):
    return np.linspace(low, high, 64)


@pytest.mark.parametrize(
    ("name", "entry", "values", "said", "advised"),
    [
        ("x", {}, between(-2.118, 2.64), "outside its default `range` of [-1, 1]", [-2.2, 2.7]),
        ("x", {"range": [0, 1]}, between(0, 255), "outside its `range` of [0, 1]", [0, 260]),
        ("x", {"range": [0, 255]}, between(0, 1), "a sliver of its `range`", [0, 1]),
        ("depth", {"range": [0, 10]}, between(0.002, 0.039), "0.002 to 0.039", [0.002, 0.039]),
        ("x", {}, between(0, 3e-7), "a sliver", [0, 3e-7]),
        ("x", {"dtype": "half"}, between(0, 65504), "outside", [0, 65504]),
        ("x", {}, [np.nan, -np.inf, 0, 7], "0 to 7", [0, 7]),
        ("t", {}, [500], "outside", [500, 500]),
        ("x", {"dtype": "uint8", "range": [0, 255]}, between(0, 3), "a sliver", [0, 3]),
        ("input_ids", {"dtype": "int64"}, between(101, 29000), "outside its default", [0, 29000]),
        ("mask", {"dtype": "uint8"}, [0, 255], "outside", [0, 255]),
    ],
)
def test_the_range_that_is_advised_ends_the_warning(repo, name, entry, values, said, advised):
    (warning,) = warnings_for(repo, name, entry, values)
    written = yaml.safe_load(re.search(r"`range: (.*?)`", warning.help)[1])
    assert said in warning.message and list(map(float, written)) == advised
    assert not warnings_for(repo, name, {**entry, "range": advised}, values)


@pytest.mark.parametrize(
    ("name", "entry", "values"),
    [
        ("x", {}, between(0, 1)),
        ("x", {"range": [0, 1]}, between(-0.01, 1.01)),
        ("x", {"range": [0, 100]}, [3, 3.5]),
        ("state", {}, np.zeros(64)),
        ("x", {}, np.full(64, np.nan)),
        ("input_ids", {"dtype": "int64", "range": [0, 250_000]}, between(0, 900)),
        ("token_type_ids", {"dtype": "int64"}, np.zeros(64)),
        ("labels", {"dtype": "uint8", "range": [0, 255]}, between(0, 3)),
        ("attention_mask", {"dtype": "bool"}, np.ones(64)),
        ("attn_mask", {}, [0, -10_000, -np.inf]),
    ],
)
def test_no_warning_where_it_would_be_noise(repo, name, entry, values):
    assert not warnings_for(repo, name, entry, values)


def test_every_batch_counts(repo):
    config = repo.config(inputs={"x": [64]})
    quiet, loud = ({"x": between(0, high).astype(np.float32)} for high in (0.01, 1))
    assert range_warnings(config, [quiet]) and not range_warnings(config, [quiet, loud])
    assert not range_warnings(config, [])
