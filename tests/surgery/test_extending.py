"""Rules and lowerings of the user's own, switching them off, and their descriptions."""

import re
from pathlib import Path

import numpy as np
import pytest

from pth2trt.pipeline.config import load_config
from pth2trt.pipeline.errors import ConversionError, InputError
from pth2trt.pipeline.tools.explain import check_disabled, explain, render
from support.graphs import fixed
from support.rules_reference import manual_page

DOCS = Path(__file__).parents[2] / "docs"
RULE, BUILDING, FUNCTION, LOWERING = re.findall(r"```python\n(.*?)```", (DOCS / "extending.md").read_text(), re.DOTALL)
SWISH = "g (float[n] x) => (float[n] y) { y = acme.Swish<beta=2.0>(x) }"


def swish(feed):
    return [feed["x"] / (1 + np.exp(-2 * feed["x"]))]


@pytest.fixture
def spec(tmp_path):
    file = tmp_path / f"extras_{tmp_path.name}.py"
    file.write_text(RULE + FUNCTION + "\nboth = [swish, swish]\nnumber = 3\n")
    return file.as_posix()


def config_with(tmp_path, fix):
    (tmp_path / "net.py").write_text("")
    (tmp_path / "model.yaml").write_text(
        f"model: {{factory: 'net.py:Net'}}\ninputs: {{x: {{shape: [2]}}}}\nfix: {fix}\n"
    )
    return tmp_path / "model.yaml"


def test_the_manuals_rule_replaces_an_operator_that_tensorrt_lacks(spec):
    result = fixed(SWISH, {"n": (1, 4, 9)}, expected=swish, rules=[f"{spec}:swish"], build=True)
    assert result.fired["swish"] == 1
    assert [entry.domain for entry in result.model.opset_import] == [""]


def test_the_manuals_function_does_the_same_and_is_listed(spec, tmp_path):
    name, rules = "swish-in-standard-operators", [f"{spec}:swish_in_standard_operators"]
    assert fixed(SWISH, {"n": (1, 4, 9)}, expected=swish, rules=rules).fired[name] == 3
    config = config_with(tmp_path, {"rules": rules, "disable": [name]})
    assert render(explain(name, config)) == f"{name}: a rule\n\nWrites every Swish in standard operators."
    check_disabled(load_config(config))


def test_the_manuals_builder_example_runs(tmp_path):
    body = "".join(f"    {line}\n" for line in BUILDING.splitlines())
    source = f'from pth2trt import rule\n@rule("acme::Top")\ndef top(node, op):\n    x = node.inputs[0]\n{body}'
    (tmp_path / "top_rule.py").write_text(source + "    return total\n")

    def expected(feed):
        return [np.argsort(-feed["x"].reshape(1, 2, -1))[..., :10].sum(2).astype(np.float32)]

    text = "g (float[1,2,h,3] x) => (float[1,2] y) { y = acme.Top(x) }"
    assert fixed(text, {"h": (1, 4, 9)}, expected=expected, rules=[f"{tmp_path}/top_rule.py:top"]).fired["top"] == 1


def test_the_manuals_lowering_converts_a_custom_operator(tmp_path):
    import torch

    from support.convert import convert, module_of

    @torch.library.custom_op("acme::soft_clamp", mutates_args=())
    def kernel(x: torch.Tensor, limit: float) -> torch.Tensor:
        return torch.from_numpy(np.tanh(x.numpy() / limit) * limit)

    kernel.register_fake(lambda x, limit: torch.empty_like(x))
    (tmp_path / "soft_lowering.py").write_text(LOWERING)
    export = {"lowerings": [f"{tmp_path}/soft_lowering.py:SOFT_CLAMP"]}
    result = convert(module_of(lambda x: kernel(x, 0.5)), {"x": ["n"]}, {"n": (2, 3, 9)}, build=False, export=export)
    assert result.fired["soft-clamp"] == 1


def test_a_rule_that_is_switched_off_does_not_fire_and_the_blocker_says_so(spec):
    text = "g (float[2] x) => (float[2] y) { a = Identity(x) y = Neg(a) }"
    assert fixed(text).ops["Identity"] == 0
    assert fixed(text, disable=["remove-identities"]).ops["Identity"] == 1
    with pytest.raises(ConversionError, match="`swish` is switched off"):
        fixed(SWISH, {"n": (1, 4, 9)}, expected=swish, rules=[f"{spec}:swish"], disable=["swish"])


@pytest.mark.parametrize(("name", "told"), [("number", "not a rule"), ("both", "two rules"), ("swsh", "`swish`")])
def test_what_is_not_a_usable_rule_is_refused(spec, name, told):
    with pytest.raises(InputError, match=told):
        fixed(SWISH, {"n": (1, 4, 9)}, expected=swish, rules=[f"{spec}:{name}"])


def test_only_known_names_can_be_disabled(tmp_path, spec):
    lowering = next(entry.name for entry in explain() if entry.kind == "lowering")
    check_disabled(load_config(config_with(tmp_path, {"rules": [f"{spec}:swish"], "disable": ["swish", lowering]})))
    with pytest.raises(InputError, match=r"(?s)model.yaml:3: .*`fold-constant`.*did you mean `fold-constants`"):
        check_disabled(load_config(config_with(tmp_path, {"disable": ["fold-constant"]})))


def test_explain_lists_everything_once_and_describes_one(tmp_path, spec):
    entries = explain(None, config_with(tmp_path, {"rules": [f"{spec}:swish"]}))
    assert len({entry.name for entry in entries}) == len(entries)
    assert all(entry.summary for entry in entries)
    assert re.search(r"swish +Writes Swish in standard operators\.", render(entries))
    assert "Concat(y[:2], v, y[5:])" in render(explain("scatter-to-slices"))
    with pytest.raises(InputError, match="did you mean `inline-if`"):
        explain("inline_iff")


def test_the_page_of_rules_is_current():
    advice = "run: python tests/support/rules_reference.py"
    assert (DOCS / "rules.md").read_text(encoding="utf-8") == manual_page(), advice
