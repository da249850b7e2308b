"""A user's rules and lowerings, written to the released docs/extending.md, and the released names in `fix.disable`."""

import json
from pathlib import Path

import onnx
import pytest
import yaml

pytestmark = pytest.mark.slow

NAMES = Path(__file__).with_name("released") / "rules_and_lowerings.txt"
FOR_OWN_RULES = """g (float[n,2,h,3] x) => (float[n,2,h,3] swish, float[n,2] top, float[n,2,h,3] y)
    <float high = {0.25}> {
    swish = com.microsoft.QuickGelu<alpha=2.0>(x)

    flat = Constant<value=int64[3] {0, 0, -1}>()
    k = Constant<value=int64[1] {10}>()
    last = Constant<value=int64[1] {2}>()
    rows = Reshape(x, flat)
    unused, indices = TopK<axis=2>(rows, k)
    floats = Cast<to=1>(indices)
    top = ReduceL1<keepdims=0>(floats, last)

    shape = Shape(x)
    halves = ConstantOfShape<value=float[1] {0.5}>(shape)
    tanh = Tanh(x)
    clipped = Clip(tanh, , high)
    soft = Softsign(clipped)
    mean = Mean(soft, soft)
    same = Identity(mean)
    atan = Atan(same)
    largest = ReduceMax<keepdims=0>(x)
    large = Greater(largest, high)
    wave = If(large) <
        then_branch = a () => (float[n,2,h,3] cos) { cos = Cos(x) },
        else_branch = b () => (float[n,2,h,3] sin) { sin = Sin(x) }
    >
    y = Sum(atan, halves, wave)
}"""
FOR_SIMPLIFYING = """g (float[n,2,h,3] x) => (float[n,2,h,3] y) <float one = {1}, int64[1] flat = {-1}> {
    same = Identity(x)
    turned = Transpose<perm=[1, 0, 2, 3]>(same)
    back = Transpose<perm=[1, 0, 2, 3]>(turned)
    two = Add(one, one)
    first = Mul(back, two)
    second = Mul(back, two)
    sum = Add(first, second)
    shape = Shape(x)
    row = Reshape(sum, flat)
    y = Reshape(row, shape)
}"""
FOR_SAMPLING = """g (float[n,2,h,3] x) => (float[n,2,?,3] small, float[n,2,2,h] sampled)
    <float[4] scales = {1, 1, 0.5, 1}, int64[1] zero = {0}, int64[1] two = {2}, int64[1] three = {3}> {
    small = Resize<mode="linear", antialias=1>(x, , scales)
    grid = Slice(x, zero, two, three)
    sampled = GridSample<mode="cubic">(x, grid)
}"""
SOLE_REWRITES = {"resize-taps": "Resize", "grid-sample-taps": "GridSample"}
"""The operator of FOR_SAMPLING that only this rule mends. A rule that gets another name needs such a case."""


def configure(sample, **sections):
    (sample.path / "model.yaml").write_text(yaml.safe_dump(sections))


def configure_graph(sample, graph, **fix):
    header = '<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1]>'
    onnx.save(onnx.parser.parse_model(header + graph), sample.path / "net.onnx")
    dims = {"n": [1, 2, 3], "h": [4, 6, 8, 2]}
    configure(sample, model="net.onnx", inputs={"x": ["n", 2, "h", 3]}, dims=dims, fix=fix)


def configure_module(sample, name, **sections):
    configure(sample, model=f"own_lowerings:{name}", inputs={"x": ["n", 3]}, dims={"n": [2, 3, 9]}, **sections)


def fired(sample):
    return {firing["rule"] for firing in sample.manifest["rules"]}


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def errors_of_fix(sample):
    return json.loads(sample.run("fix", "model.yaml", "--json", exits=1).stdout)["models"][0]["errors"]


def released_names():
    return [line.split()[0] for line in NAMES.read_text().splitlines()]


def test_own_rules_read_and_build_as_the_manual_said(sample, assert_as_released):
    configure_graph(sample, FOR_OWN_RULES, rules=["own_rules.py:RULES", "manual_rule.py:swish"])
    sample.run("build", "model.yaml")
    assert {"swish", "manual-building", "softsign-in-a-branch", "with-loop"} <= fired(sample)
    seen = [line.split("\t") for line in (sample.path / "seen.txt").read_text().splitlines()]
    first_seen = {}
    for subject, fact in seen:
        first_seen.setdefault(subject, fact)
    phases = list(dict.fromkeys(fact for subject, fact in seen if subject == "phase"))
    assert_as_released("rule_interface", first_seen | {"phase": phases})


def test_a_rule_that_declines_gives_the_error_its_reason(sample):
    configure_graph(sample, FOR_OWN_RULES, rules="own_rules.py:declining")
    (error,) = errors_of_fix(sample)
    assert "it takes only alpha=1" in " ".join(error["notes"]) and error["help"] == "scale the input"


def test_explain_describes_the_manuals_rule(sample):
    configure_graph(sample, FOR_OWN_RULES, rules="manual_rule.py:swish")
    (entry,) = json.loads(sample.run("explain", "swish", "--config", "model.yaml", "--json").stdout)
    assert (entry["operators"], entry["description"]) == (["acme::Swish"], "Writes Swish in standard operators.")


def test_own_lowerings_act_at_each_level(sample):
    first, *others = (f"own_lowerings:{name}" for name in ("DECLINES", "PATCHES", "CALLS", "REWRITE", "TRANSLATIONS"))
    configure_module(sample, "Custom", export={"lowerings": [first, "manual_lowering.py:SOFT_CLAMP", *others]})
    sample.run("export", "model.yaml")
    assert {"soft-clamp", "by-patch", "by-call", "by-rewrite", "by-translation"} <= set(sample.manifest["lowerings"])
    assert not {"Sinh", "Tan"} & operators(sample.out / "model.onnx")


def test_own_symbolics_reach_the_torchscript_exporter(sample):
    configure_module(sample, "Plain", export={"exporter": "torchscript", "lowerings": "own_lowerings:SYMBOLICS"})
    sample.run("export", "model.yaml")
    assert {"Tan", "Sin"} & operators(sample.out / "model.onnx") == {"Sin"}


def test_each_name_still_names_its_rule_or_lowering(sample, assert_as_released):
    """`fix.disable` goes by the names that `explain` lists. Where that is no longer so, a test shows its effect."""
    kinds = {entry["name"]: entry["kind"] for entry in json.loads(sample.run("explain", "--json").stdout)}
    assert_as_released("rules_and_lowerings", kinds | dict.fromkeys(SOLE_REWRITES, "rule"))


def test_the_released_names_switch_rules_off(sample):
    configure_graph(sample, FOR_SIMPLIFYING)
    sample.run("fix", "model.yaml")
    usual = fired(sample)
    assert {"remove-identities", "merge-transposes", "fold-constants", "merge-duplicates"} <= usual
    configure_graph(sample, FOR_SIMPLIFYING, disable=released_names())
    sample.run("fix", "model.yaml")
    assert not usual & fired(sample) and "Identity" in operators(sample.out / "model.fixed.onnx")


def test_the_released_names_switch_lowerings_off(sample):
    configure_module(sample, "Plain")
    sample.run("export", "model.yaml")
    usual = set(sample.manifest["lowerings"])
    assert {"squeeze-axes", "pairwise-distances"} <= usual
    configure_module(sample, "Plain", fix={"disable": released_names()})
    sample.run("export", "model.yaml")
    assert not usual & set(sample.manifest["lowerings"])


@pytest.mark.parametrize(("name", "operator"), SOLE_REWRITES.items())
def test_a_released_name_switches_off_that_rule_and_no_other(sample, name, operator):
    configure_graph(sample, FOR_SAMPLING, disable=name)
    (error,) = errors_of_fix(sample)
    assert operator in error["message"]
