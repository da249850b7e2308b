"""The keys for state and noise, and the profile that the export extends."""

import pytest

from pth2trt.pipeline.config import Config, load_config
from pth2trt.pipeline.config.profile import Dim, TensorSpec
from pth2trt.pipeline.errors import InputError

HEAD = """model: {factory: net.py:Net}
inputs: {x: [batch, 4], hidden: [batch, 8], cell: [batch, 8]}
dims: {batch: [1, 4]}
"""


def read(tmp_path, text: str) -> Config:
    (tmp_path / "model.yaml").write_text(HEAD + text)
    return load_config(tmp_path / "model.yaml")


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("", None),
        ("state:", None),
        ("state: {}", None),
        ("state: off", None),
        ("state: auto", "auto"),
        ("state: Auto", "auto"),
        ("state: true", "auto"),
        ("state: {states: 2}", {"states": "2"}),
        ("state: {hidden: next_hidden}", {"hidden": "next_hidden"}),
        ("state: {hidden: h}\noutputs: {1: h}", {"hidden": "h"}),
    ],
)
def test_spellings(tmp_path, text, state):
    assert read(tmp_path, text).state == state


@pytest.mark.parametrize(
    ("text", "message", "advice"),
    [
        ("state: {hiden: h}", "`hiden`, which is not in `inputs`", "did you mean `hidden`?"),
        ("state: {memory: h, cell: c}", "`memory`, which is not in `inputs`", "as `cell` is"),
        ("state: {out: hidden}", "`out`, which is not in `inputs`", "write `hidden: out`"),
        ("state: {hidden: cell}", "from `cell`, which is an input", "name the output"),
        ("state: {hidden: h, cell: h}", "both `hidden` and `cell` from `h`", "of its own"),
        ("state: {hidden: h}\noutputs: [y]", "`h`, which is not in `outputs`", "add it"),
        ("state: [hidden]", "`state` must be `auto`, or map each input", ""),
        ("state: hidden", "`state` must be `auto`, or map each input", ""),
        ("state: {hidden: }", "`state.hidden` has no value", ""),
        ("export: {noise: inputs}", "`export.noise` must be 'input' or 'zero'", "did you mean `input`?"),
        ("noise: input", "unknown key `noise`", "belongs under `export`"),
    ],
)
def test_mistakes_are_told_at_their_line(tmp_path, text, message, advice):
    with pytest.raises(InputError) as raised:
        read(tmp_path, text)
    (told,) = raised.value.diagnostics
    assert message in told.message and advice in told.help and told.where.line == 4


def test_added_inputs_follow_the_declared_ones(tmp_path):
    config = read(tmp_path, "")
    cache, noise = TensorSpec("cache", ("batch", "past")), TensorSpec("noise", ("batch",), noise="normal")
    engine = config.with_added([cache], {"past": Dim(0, 4, 8)}).with_added([noise])
    assert [spec.name for spec in engine.profile.inputs] == ["x", "hidden", "cell", "cache", "noise"]
    assert list(engine.profile.dims) == ["batch", "past"]
    assert engine.declared == config.declared == config.profile
    assert "noise" not in cache.stored() and noise.stored()["noise"] == "normal"
