"""`kind`, `length_of` and `constraints`."""

import itertools
import random
from dataclasses import asdict

import pytest

from pth2trt.pipeline.capture.sizes.space import count_declared
from pth2trt.pipeline.config import Config, load_config
from pth2trt.pipeline.errors import InputError
from pth2trt.pipeline.store.digests import value_digest
from pth2trt.pipeline.store.manifest import Manifest, read_manifest
from pth2trt.pipeline.store.settings import config_from

DECODER = """\
model: net.py:Net
inputs:
  ids: {shape: [batch, new], dtype: int64}
  keys: [batch, past, 8]
  seen: {shape: [batch, past+new], dtype: int64, kind: mask}
  lengths: {shape: [batch], dtype: int32, length_of: past + new}
dims:
  batch: [1, 2, 4]
  past: [0, 64, 447]
  new: [1, 1, 448]
constraints: [past + new <= 448]
"""


def read(tmp_path, text):
    (tmp_path / "model.yaml").write_text(text, encoding="utf-8")
    return load_config(tmp_path / "model.yaml")


def profile_with(constraints, **dims):
    return Config.from_dict({"inputs": {"x": list(dims)}, "dims": dims, "constraints": constraints}).profile


def test_the_keys_reach_the_profile_and_come_back_from_the_manifest(tmp_path):
    profile = read(tmp_path, DECODER).profile
    assert [(s.kind, s.length_of) for s in profile.inputs[1:]] == [(None, None), ("mask", None), (None, "past+new")]
    assert profile.constraints == ("past + new <= 448",)
    path = tmp_path / "model.manifest.json"
    path.write_text(Manifest("model", profile.inputs, profile.dims, {}, constraints=profile.constraints).text())
    assert read_manifest(path).profile == config_from(read_manifest(path), tmp_path).profile == profile


def test_keys_that_are_not_stated_change_no_digest():
    profile = Config.from_dict({"inputs": {"mask": {"shape": ["n"], "dtype": "bool"}}, "dims": {"n": [1, 3]}}).profile
    released = {
        "inputs": [{"name": "mask", "shape": ["n"], "dtype": "bool", "range": None}],
        "dims": {"n": asdict(profile.dims["n"])},
    }
    assert value_digest(profile.stored()) == value_digest(released)


@pytest.mark.parametrize(
    ("name", "entry", "kind"),
    [
        ("attention_mask", {"dtype": "int64"}, "mask"),
        ("Masks.0", {"dtype": "float32", "range": [0, 1]}, "mask"),
        ("src_key_padding_mask", {"dtype": "bool"}, "padding"),
        ("padding_mask", {"dtype": "bool", "kind": "mask"}, "mask"),
        ("hidden", {"kind": "Padding"}, "padding"),
        ("attention_mask", {"dtype": "int64", "kind": "values"}, None),
        ("attention_mask", {"dtype": "int64", "range": [1, 1]}, None),
        ("masked_ids", {"dtype": "int64", "range": [0, 999]}, None),
        ("additive_mask", {}, None),
        ("mask_lengths", {"dtype": "int64", "length_of": 8}, None),
        ("use_mask", {"dtype": "bool", "shape": []}, None),
        ("token_type_ids", {"dtype": "int64"}, None),
    ],
)
def test_a_mask_is_stated_or_known_by_its_name(name, entry, kind):
    assert Config.from_dict({"inputs": {name: {"shape": [2, 8], **entry}}}).profile.inputs[0].mask_kind == kind


@pytest.mark.parametrize(
    "constraints",
    [
        ["a + b <= 30"],
        ["a * b < 100", "c >= a"],
        ["a == b"],
        ["a == 0 or b == 2"],
        ["20 <= a + b + c <= 24"],
        ["(a + b) % 8 == 0", "c != 3"],
        ["a / b >= 2 and c < 4"],
    ],
)
def test_allowed_sizes_agree_with_plain_python(constraints):
    profile = profile_with(constraints, a=[0, 29], b={"min": 2, "max": 30, "step": 2}, c=[1, 9], free=[1, 2])
    every = [
        dict(zip(profile.dims, s, strict=True))
        for s in itertools.product(*(dim.sizes for dim in profile.dims.values()))
    ]
    code = compile(" and ".join(f"({each})" for each in constraints).replace("/", "//"), "", "eval")
    allowed = [sizes for sizes in every if eval(code, {}, sizes)]
    assert [sizes for sizes in every if profile.allows(sizes)] == allowed
    assert count_declared(profile) == len(allowed) < len(every)
    assert all(sizes in allowed for sizes in [*map(profile.corner, ("min", "opt", "max")), *profile.extremes()])
    assert {name: dim.opt for name, dim in profile.dims.items()} in allowed
    for sizes in random.Random(0).sample(every, 40):
        moved = profile.nearest_allowed(sizes)
        assert moved in allowed and moved["free"] == sizes["free"]
        assert (moved == sizes) == (sizes in allowed) == (profile.sizes_of(profile.shapes_at(sizes)) is not None)


def test_the_largest_sizes_lie_on_the_border(tmp_path):
    profile = read(tmp_path, DECODER).profile
    largest = profile.corner("max")
    assert largest["batch"] == 4 and largest["past"] + largest["new"] == 448 and min(largest.values()) > 1
    assert [(sizes["past"], sizes["new"]) for sizes in profile.extremes()] == [(447, 1), (0, 448)]
    wide = profile_with("batch * samples <= 1000000", batch=[1, 2, 64], samples=[400, 16000, 2000000])
    assert {"batch": 1, "samples": 1000000} in wide.extremes() and {"batch": 64, "samples": 15625} in wide.extremes()


@pytest.mark.parametrize(
    "typed", ["past+new ≤ 448", '"past + new =< 448"', "\n  - past + new <= 448\n  - batch = batch"]
)
def test_constraints_as_people_type_them(tmp_path, typed):
    profile = read(tmp_path, DECODER.replace("[past + new <= 448]", typed)).profile
    assert [profile.allows({"batch": 1, "past": 400, "new": new}) for new in (48, 49)] == [True, False]


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("[past + new <=", "[pats + new <=", 11, "`pats` in the constraint `pats + new <= 448` is not in `dims`"),
        (" <= 448", "", 11, "`past + new` is not a constraint"),
        ("<= 448", "<= 1,024", 11, "must be a comparison of sizes"),
        ("<= 448", "<= abs(448)", 11, "is not a constraint"),
        ("<= 448", "<= 64", 11, "the sizes at `opt` (past=64, new=1) break the constraint `past + new <= 64`"),
        ("<= 448", "> 900", 11, "found no sizes in `dims` that meet `past + new > 900`"),
        ("past + new <= 448", "new / past < 9", 11, "divides by less than 1 at new=1, past=0"),
        ("length_of: past + new", "length_of: frames", 6, "no input's shape has `frames`"),
        ("dtype: int32, ", "", 6, "needs an input of whole numbers, and this one is float32"),
        ("int32", "int8", 6, "reaches 895: more than int8 allows"),
        ("int32", "int32, range: [1, 9]", 6, "more than its `range` allows"),
        ("int32", "int32, kind: mask", 6, "either a mask or lengths"),
        ("kind: mask", "kind: masks", 5, "not 'masks'"),
        ("kind: mask", "kind: mask, range: [0, 9]", 5, "`range` cannot be [0, 9]"),
        ("[batch, past+new]", "[]", 5, "this input is a scalar"),
    ],
)
def test_misuse_is_named_at_its_line(tmp_path, old, new, line, said):
    with pytest.raises(InputError) as raised:
        read(tmp_path, DECODER.replace(old, new))
    (mistake,) = raised.value.diagnostics
    assert said in mistake.message and mistake.where.line == line
