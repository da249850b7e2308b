"""Runs lowerings eagerly, against the operators that they replace. Their ONNX kernels run in ONNX Runtime."""

import torch
from torch.utils._pytree import tree_leaves

from pth2trt.pipeline.capture.lowerings.numeric import LOWERINGS

REPLACEMENTS = {key: function for each in LOWERINGS for key, function in {**each.calls, **each.decompositions}.items()}


def lowered(operator, *args, **kwargs):
    return REPLACEMENTS[operator](*args, **kwargs)


def assert_close(got, want, tolerance=1e-4):
    """Shapes and types are exact. The tolerance is relative to each value, and to the largest."""
    for actual, expected in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if expected.is_floating_point() or expected.is_complex():
            peak = max([1e-2, *expected[expected.isfinite()].abs().tolist()])
            torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance * peak, equal_nan=True)
        else:
            torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_agrees(operator, *args, **kwargs):
    assert_close(lowered(operator, *args, **kwargs), operator(*args, **kwargs))


class Function(torch.nn.Module):
    """A function as a model. Its keyword arguments are kept as submodules, parameters or attributes."""

    def __init__(self, function, **members):
        super().__init__()
        self.function, self.names = function, list(members)
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(*inputs, **{name: getattr(self, name) for name in self.names})
