"""The failures that the slice rules exist for, from PyTorch to an engine."""

from pathlib import Path

import pytest

from support.convert import convert, load_case

SEEDS = Path(__file__).parents[1] / "corpus" / "seeds"
MOST_KERNELS = {"box_decode": 3, "concat_volume": 6, "cost_volume": 2, "cost_volume_narrow": 3}


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s != "box_decode")) for s in MOST_KERNELS]
)
def test_slice_assignments_leave_no_scatter_and_few_kernels(seed):
    result = convert(*load_case(SEEDS / f"{seed}.py"))
    assert not [operator for operator in result.ops if operator.startswith("Scatter")]
    assert result.build.kernels <= MOST_KERNELS[seed]
