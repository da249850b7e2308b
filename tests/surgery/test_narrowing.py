"""A model that computes in float64 is told, at its line, that the engine will not."""

import pytest
import torch
from torch.nn import functional

from pth2trt.pipeline.errors import ConversionError
from support.convert import convert, module_of


def lines_warned_of(function, shape, dims=None):
    result = convert(module_of(function), {"x": shape}, dims, build=False)
    return [each.where.text for each in (*result.export.warnings, *result.fix.warnings) if "float64" in each.message]


def test_arithmetic_is_warned_of_once():
    def function(x):
        wide = x.double()
        total = wide.cumsum(0)
        return (total * 3).float()

    assert lines_warned_of(function, [4]) == ["total = wide.cumsum(0)"]


@pytest.mark.parametrize("operator", [torch.linalg.det, lambda x: torch.view_as_real(torch.fft.rfft(x))])
def test_so_is_an_operator_that_export_narrows(operator):
    def function(x):
        return operator(x.double()).float()

    assert lines_warned_of(function, [3, 3])


def test_constants_and_our_own_float64_are_not():
    def function(x):
        table = torch.arange(6, dtype=torch.float64).sin().float()
        resized = functional.interpolate(x[None] + table, scale_factor=1.3, recompute_scale_factor=True)
        return (
            resized,
            torch.fft.rfft(x).abs(),
            functional.interpolate(x.T[None], scale_factor=1.3),
            x.double().T.float(),
        )

    assert lines_warned_of(function, ["n", 6], {"n": (4, 8, 16)}) == []


def test_a_model_that_needs_it_is_refused_for_that_reason():
    def function(x):
        shifted = x.double() + 1e9
        return (shifted - 1e9).float()

    with pytest.raises(ConversionError, match="needs float64") as refusal:
        convert(module_of(function), {"x": [4]}, build=False)
    assert "fix:" not in str(refusal.value)
