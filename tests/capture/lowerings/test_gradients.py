"""Gradients that a model takes inside `forward`."""

import numpy as np
import pytest
import torch
from torch import nn

from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from support.convert import exported, module_of
from support.lowered import Function
from support.torch_releases import not_on_pytorch_2_8

POINTS, DIMS = {"x": ["n", 3]}, {"n": (2, 4, 20)}


def energy(function, activation=nn.SiLU):
    torch.manual_seed(0)
    return Function(function, net=nn.Sequential(nn.Linear(3, 8), activation(), nn.Linear(8, 2))).eval()


@torch.enable_grad()
def curvature(x, net):
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
    return torch.autograd.grad(slope[:, 0].sum(), x)[0]


@torch.enable_grad()
def descent(x, net):
    for _ in range(2):
        x = x.detach().requires_grad_()
        net(x).square().sum().backward()
        x = x - x.grad
    return x.detach()


def functional(x, net):
    return torch.func.grad(lambda points: net(points).sum())(x)


@pytest.mark.parametrize(
    ("function", "activation"),
    [
        (curvature, nn.Tanh),
        pytest.param(descent, nn.SiLU, marks=not_on_pytorch_2_8("backward")),
        pytest.param(functional, nn.Mish, marks=not_on_pytorch_2_8("func.grad")),
    ],
)
def test_the_backward_pass_is_in_the_graph(function, activation):
    exported(energy(function, activation), POINTS, DIMS).assert_right_at({"n": 2}, {"n": 17})


@not_on_pytorch_2_8("allow_unused")
def test_a_model_may_leave_it_to_its_caller_to_switch_gradients_on():
    def forces(x):
        unused = torch.zeros(3, requires_grad=True)
        slope, none = torch.autograd.grad([(x**3).sum()], [x, unused], allow_unused=True)
        return -slope if none is None else slope

    x = np.arange(15, dtype=np.float32).reshape(5, 3)
    found = GraphRunner(exported(module_of(forces), POINTS, DIMS).exported_path).run({"x": x})
    np.testing.assert_allclose(found["output"], -3 * x**2, rtol=1e-6)


def test_a_strided_convolution_passes_its_gradient_back_at_odd_and_even_sizes():
    @torch.enable_grad()
    def saliency(x, net):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(net(x).square().sum(), x)[0]

    model = Function(saliency, net=nn.Sequential(nn.Conv1d(2, 4, 3, 3, 1), nn.ConvTranspose1d(4, 2, 2, 2))).eval()
    exported(model, {"x": [1, 2, "n"]}, {"n": (6, 8, 20)}).assert_right_at({"n": 9}, {"n": 10}, {"n": 11})


def test_a_backward_of_its_own_is_refused():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 1)
        backward = staticmethod(lambda context, slope: -slope)

    @torch.enable_grad()
    def slope(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(Reversed.apply(x).square().sum(), x)[0]

    with pytest.raises(ConversionError, match=r"test_gradients\.py:\d+"):
        exported(module_of(slope), POINTS, DIMS)


def test_a_variable_whose_gradient_is_never_taken_changes_nothing():
    def attend(x, wanted):
        x = x[None, None].sin().requires_grad_(wanted)
        return nn.functional.scaled_dot_product_attention(x, x, x)

    plain, marked = (exported(Function(attend, wanted=wanted), POINTS, DIMS) for wanted in (False, True))
    assert (marked.ops - plain.ops).keys() <= {"Identity"} and not plain.ops - marked.ops
