"""A branch that keeps one of its sides from sizes at which it fails is refused for that reason."""

import pytest
import torch
from torch.nn import functional

from pth2trt.pipeline import progress
from pth2trt.pipeline.errors import ConversionError
from support.convert import convert, module_of

KERNEL = torch.ones(2, 4, 3)


def enough_rows(x):
    kept = x[x[:, 0] > 0.5]
    if kept.shape[0] >= 3:
        return functional.conv1d(kept.T[None], KERNEL).sum(2)
    return kept[:, :2].sum(0, keepdim=True)


def durations_not_all_zero(x):
    durations = (x[:, 0] > 0.5).long()
    if durations.sum() == 0:
        durations = durations + 1
    return functional.conv1d(x.repeat_interleave(durations, 0).T[None], KERNEL, padding=1)


def padded_first(x):
    kept = x[x[:, 0] > 0.5]
    wide = functional.conv1d(functional.pad(kept.T[None], (0, 3)), KERNEL).sum(2)
    return torch.where((x[:, 0] > 0.5).sum() >= 3, wide, kept[:, :2].sum(0, keepdim=True))


def converted(function):
    return convert(module_of(function), {"x": ["n", 4]}, {"n": (2, 8, 16)})


@pytest.mark.parametrize("function", [enough_rows, durations_not_all_zero])
def test_it_is_refused_at_the_branch_and_no_rule_is_blamed(function):
    with pytest.raises(ConversionError, match="needs both sides to run") as refusal:
        converted(function)
    assert f"test_guarding_branches.py:{function.__code__.co_firstlineno + 2}:" in str(refusal.value)
    assert "fix:" not in str(refusal.value)


def test_the_advice_works():
    assert converted(padded_first).fix.check.status == "passed"


def test_the_branch_is_found_without_a_search_through_every_rewrite():
    said = []
    with progress.listening(said.append), pytest.raises(ConversionError, match="needs both sides to run"):
        converted(enough_rows)
    assert sum("looking for the rule at fault" in line for line in said) == 3
