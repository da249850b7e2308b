"""On a release of PyTorch that was not tested. Each fault is one that a new release could bring."""

import pytest
import torch

from pth2trt.pipeline.capture import torch_compat
from pth2trt.pipeline.capture.evidence.canary import canary_faults
from pth2trt.pipeline.errors import ConversionError
from support.convert import exported, module_of

INPUTS, DIMS = {"x": ["n", 4]}, {"n": (1, 8, 500)}


def plain(x):
    return x.relu() * 2


def branching(x):
    return x + 1 if x.shape[0] == 377 else x * 2


@pytest.fixture
def untested(monkeypatch):
    monkeypatch.setattr(torch_compat, "TESTED_RELEASES", ("2.0",))


def hide_guards(monkeypatch):
    """As if PyTorch had come to keep its guards elsewhere."""
    monkeypatch.setattr(torch_compat._WatchedGuards, "append", list.append)


def hide_branches(monkeypatch):
    hide_guards(monkeypatch)
    monkeypatch.setattr("pth2trt.pipeline.capture.tracing.guards.GuardLog.record_branch", lambda *_: None)


def format_without_repr(monkeypatch):
    monkeypatch.setattr(torch.SymInt, "__format__", lambda size, spec: "size")


def translate_without_hooks(monkeypatch):
    def translate(program, registry, *hooks):
        return torch_compat._translate_program(program, registry=registry).model

    monkeypatch.setattr(torch_compat, "translate_program", translate)


def remove_a_function(monkeypatch):
    monkeypatch.delattr("torch.onnx._internal.exporter._fx_passes.remove_assertion_nodes")


def remove_a_patched_function(monkeypatch):
    monkeypatch.delattr("torch.export._trace.produce_guards_and_solve_constraints")


def test_the_canary_passes_on_this_release():
    assert canary_faults(opset=20) == []


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (hide_guards, "read as a number leaves no guard"),
        (hide_branches, "a branch on a size leaves no guard"),
        (format_without_repr, "put into a string is not noticed"),
        (translate_without_hooks, "the translation of a node is not noticed"),
        (translate_without_hooks, "source lines are lost"),
        (remove_a_function, "remove_assertion_nodes is missing"),
        (remove_a_patched_function, "produce_guards_and_solve_constraints"),
    ],
)
def test_the_canary_names_what_is_broken(damage, fault, monkeypatch):
    damage(monkeypatch)
    assert fault in "\n".join(canary_faults(opset=20))


def test_a_tested_release_runs_no_canary(monkeypatch):
    monkeypatch.setattr(torch_compat, "is_tested", lambda version: True)
    result = exported(module_of(plain), INPUTS, DIMS).export
    assert not result.warnings
    assert "canary" not in result.evidence


def test_where_it_passes_there_is_a_warning_and_the_guards_count(untested):
    result = exported(module_of(branching), INPUTS, DIMS)
    (warning,) = result.export.warnings
    assert f"has not been tested with PyTorch {torch.__version__}" in warning.message
    assert result.export.evidence["kind"] == "proved"
    assert result.export.evidence["canary"] == {"pytorch": torch.__version__, "faults": []}
    result.assert_right_at({"n": 376}, {"n": 377})


@pytest.mark.parametrize(
    ("damage", "function", "setting", "exporter"),
    [
        (hide_branches, plain, "auto", "torchscript"),
        (remove_a_function, plain, "auto", "torchscript"),
        (hide_branches, plain, "dynamo", "dynamo"),
        (hide_branches, lambda x: x.cummax(1).values, "auto", "dynamo"),
    ],
)
def test_where_it_fails_the_evidence_is_sampled_and_says_so(damage, function, setting, exporter, untested, monkeypatch):
    usual_probes = len(exported(module_of(function), INPUTS, DIMS).export.evidence["compared_sizes"])
    damage(monkeypatch)
    result = exported(module_of(function), INPUTS, DIMS, export={"exporter": setting})
    evidence, (warning,) = result.export.evidence, result.export.warnings
    assert (result.export.exporter, evidence["kind"]) == (exporter, "sampled")
    assert "cannot be relied on" in evidence["summary"]
    assert "sizes can only be sampled" in warning.message
    assert list(warning.notes) == evidence["canary"]["faults"] != []
    assert len(evidence["compared_sizes"]) > usual_probes
    result.assert_right_at({"n": 123})


def test_where_it_fails_a_branch_that_sampling_would_miss_is_refused(untested, monkeypatch):
    hide_branches(monkeypatch)
    with pytest.raises(ConversionError, match="cannot rely on its guards") as refusal:
        exported(module_of(branching), INPUTS, DIMS)
    assert "== 377" in refusal.value.diagnostics[0].where.text


def test_an_exporter_that_was_asked_for_and_is_broken_is_a_refusal(untested, monkeypatch):
    remove_a_function(monkeypatch)
    with pytest.raises(ConversionError, match="remove_assertion_nodes is missing"):
        exported(module_of(plain), INPUTS, DIMS, export={"exporter": "dynamo"})
