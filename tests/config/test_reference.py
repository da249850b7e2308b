import json
import re

import jsonschema
import pytest
import yaml

from pth2trt.pipeline.config import Config
from pth2trt.pipeline.config.mistakes import sections
from pth2trt.pipeline.errors import InputError
from support import config_reference as reference

STALE = "run: python tests/support/config_reference.py"
SMALLEST = {"model": {"factory": "net.py:Net"}, "inputs": {"x": [1, 3]}}
EXAMPLES = sorted((reference.DOCS.parent / "configs").glob("*.yaml"))
SNIPPETS = [
    snippet
    for page in ("config", "models", "migrating", "preprocessing", "recipes/yolo")
    for snippet in re.findall(r"```yaml\n(.*?)```", (reference.DOCS / f"{page}.md").read_text(encoding="utf-8"), re.S)
]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(reference.SCHEMA.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_schema_is_current():
    assert reference.SCHEMA.read_text() == reference.schema(), STALE


def test_the_manual_lists_every_key():
    page = reference.PAGE.read_text(encoding="utf-8")
    assert page == reference.page(), STALE
    assert set(re.findall(r"<!-- keys: ?(\w*) -->", page)) == {prefix.partition(".")[0] for prefix, _ in sections()}


@pytest.mark.parametrize("text", [*(path.read_text() for path in EXAMPLES), *SNIPPETS], ids=lambda text: "")
def test_the_schema_and_the_reader_take_every_example(validator, text):
    keys = {**SMALLEST, **(yaml.safe_load(text) or {})}
    validator.validate(keys)
    assert Config.from_dict(keys).profile.inputs


@pytest.mark.parametrize(
    "keys",
    [
        {"precison": "fp16"},
        {"precision": "fp4"},
        {"model": {"factory": "a.py:A", "wieghts": "w.pth"}},
        {"inputs": {"x": {"dtype": "float32"}}},
        {"dims": {"n": {"min": 1}}},
        {"export": {"opset": 3}},
    ],
)
def test_both_refuse_a_slip(validator, keys):
    assert not validator.is_valid({**SMALLEST, **keys})
    with pytest.raises(InputError):
        Config.from_dict({**SMALLEST, **keys})
