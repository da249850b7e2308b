"""The mutation benchmark can both catch a fault and miss one."""

import importlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from pth2trt.pipeline.checks.references import ReferenceWriter
from support.convert import exported, module_of


@pytest.fixture
def mutations(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    module = importlib.import_module("mutations")
    monkeypatch.setattr(module, "FAULTS_OF_A_KIND", 99)  # every one
    return module


def test_the_checks_catch_what_one_mild_probe_misses(mutations, tmp_path):
    def model(x):
        return torch.where(x > -0.5, x.clamp(max=0.5) * 3, -x).clamp(max=40).cumsum(1)

    case = exported(module_of(model), {"x": ["rows", 6]}, {"rows": (1, 6, 8)})
    mutants, _ = mutations.mutate(Path("case.py"), case, tmp_path, inputs=100)
    real = [mutant for mutant in mutants if mutant.changes]
    assert {mutant.kind for mutant in real} == set(mutations.KINDS)
    assert not [mutant.text for mutant in real if not (mutant.caught or mutant.text.startswith("Greater"))]
    assert [mutant.caught_alone for mutant in real] == [mutant.caught for mutant in real]
    harmless = [mutant for mutant in mutants if "for 40" in mutant.text]
    assert harmless and not any(mutant.changes or mutant.caught for mutant in harmless)

    zeros = np.zeros((1, 6), np.float32)
    with ReferenceWriter(tmp_path / "mild.npz") as writer:
        writer.add({"rows": 1}, "random", {"x": zeros}, {case.export.outputs[0].name: zeros})
    again, _ = mutations.mutate(Path("case.py"), replace(case, references=tmp_path / "mild.npz"), tmp_path, inputs=100)
    assert [(mutant.text, mutant.changes) for mutant in again] == [(mutant.text, mutant.changes) for mutant in mutants]
    survivors = [mutant for mutant in again if mutant.changes and not mutant.caught]
    assert len(survivors) > len(real) / 2 and all("of 100 inputs" in mutant.evidence for mutant in survivors)
