"""Sides of a branch on a size that run the same layers share one copy of them, and are right at every size."""

import pytest
import torch.nn.functional as F
from torch import nn

from support.convert import convert, module_of

ROWS = {"x": [2, "n", 8]}


class Around(nn.Module):
    """Calls a function with a layer that mixes the rows of each window."""

    def __init__(self, function):
        super().__init__()
        self.function, self.linear = function, nn.Linear(8, 8)

    def mix(self, x, window):
        windows = self.linear(x.reshape(-1, window, 8))
        return (windows * windows.softmax(1)).reshape(x.shape)

    def forward(self, x):
        return self.function(self, x)


def shift_set_to_zero(net, x):
    shift = 2 if x.shape[1] > 8 else 0
    if shift:
        x = x.roll(-shift, 1)
    x = net.mix(x, 4)
    return x.roll(shift, 1) if shift else x


def window_cut_to_fit(net, x):
    return net.mix(x, x.shape[1] if x.shape[1] < 16 else 4)


def padded_if_needed(net, x):
    rows = x.shape[1]
    if rows % 8:
        return net.mix(F.pad(x, (0, 0, 0, 8 - rows % 8)), 8)[:, :rows]
    return net.mix(x, 8)


def converted(function, **options):
    result = convert(Around(function).eval(), ROWS, {"n": (4, 20, 64, 4)}, **options)
    result.assert_right_at(*({"n": n} for n in range(4, 65, 4)))
    return result


@pytest.fixture(scope="module")
def kernels_with_no_branch():
    return converted(lambda net, x: net.mix(x, 4)).build.kernels


@pytest.mark.parametrize("function", [shift_set_to_zero, window_cut_to_fit, padded_if_needed])
def test_one_copy_serves_both_sides(function, kernels_with_no_branch):
    result = converted(function)
    assert result.export.evidence["variants"] == 2
    assert (result.ops["MatMul"], result.ops["Softmax"], result.ops["If"]) == (1, 1, 0)
    assert not result.export.warnings
    assert result.build.kernels <= kernels_with_no_branch + 2


def test_a_step_that_cannot_run_at_one_size_of_the_other_side_keeps_them_apart():
    def reorders(net, x):
        rows = x.shape[1]
        if rows > 60:
            # Of all the other sizes, only 36 would divide by zero.
            x = x.roll(56 // (rows - 36), 1)
        return net.mix(x, 4)

    assert converted(reorders, build=False).ops["MatMul"] == 2


def test_a_shift_that_is_computed_needs_no_branch():
    def rolls(x):
        return x.roll((x.shape[1] // 2, -3), (1, 2)), x.roll(-x.shape[1])

    result = convert(module_of(rolls), ROWS, {"n": (2, 5, 9)})
    assert result.export.evidence["variants"] == 1
    result.assert_right_at(*({"n": n} for n in range(2, 10)))
