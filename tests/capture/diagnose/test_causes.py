"""A help line fits the cause of the refusal, or is left out."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pth2trt.pipeline.errors import ConversionError, InputError
from support.convert import exported, module_of

ROWS, DIMS = {"x": ["n", 4]}, {"n": (2, 3, 40)}
IDS = {"x": {"shape": ["n", 4], "dtype": "int64", "range": [50, 99]}}


def refusal(kind, function, inputs=ROWS):
    module = function if isinstance(function, nn.Module) else module_of(function)
    with pytest.raises(kind) as caught:
        exported(module, inputs, DIMS, export={"exporter": "dynamo"})
    (diagnostic,) = caught.value.diagnostics
    return diagnostic


def asserts_cuda(x):
    assert x.is_cuda


def raises_off_the_gpu(x):
    if x.device.type != "cuda":
        raise ValueError("unsupported input shape or place")


def relies_on_autocast(x):
    with torch.autocast("cuda"):
        return F.linear(x.half(), torch.ones(4, 4))


def differentiates(x):
    return torch.autograd.grad(x.detach().square().sum(), x)[0]


def wants_unit_values(x):
    if x.min() < 0:
        raise ValueError("not normalised")


def wrong_width(x):
    return x.cuda() @ torch.ones(5, 2)


@pytest.mark.parametrize(
    ("function", "inputs", "advice"),
    [
        (asserts_cuda, ROWS, "exported on the CPU"),
        (raises_off_the_gpu, ROWS, "exported on the CPU"),
        (relies_on_autocast, ROWS, "autocast is off"),
        (differentiates, ROWS, "detached"),
        (lambda x: x.masked_fill(x, 0), ROWS, "`dtype`"),
        (lambda x: F.embedding(x, torch.ones(9, 2)), ROWS, "`dtype`"),
        (lambda x: F.embedding(x, torch.ones(9, 2)), IDS, "`range`"),
        (wants_unit_values, ROWS, "`range`"),
        (wrong_width, ROWS, "`shape`"),
        (lambda x: F.conv2d(x, torch.ones(1, 3, 1, 1)), ROWS, "`shape`"),
    ],
)
def test_a_model_that_raises(function, inputs, advice):
    assert advice in refusal(InputError, function, inputs).help


def test_an_unknown_cause_gets_no_advice():
    def fails_only_when_traced(x):
        return x * (1 // (not torch.compiler.is_exporting()))

    assert refusal(InputError, lambda x: {}["scale"] * x).help == ""
    assert refusal(ConversionError, fails_only_when_traced).help == ""


class Layer(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.layer = step, nn.Sequential(nn.Linear(4, 4), nn.SiLU())

    def forward(self, x):
        return self.step(self, x)


def masks_its_weight(self, x):
    self.layer[0].weight.data *= torch.ones(4, 4).tril()
    return self.layer(x)


@pytest.mark.parametrize(
    ("function", "line", "advice"),
    [
        (lambda x: torch.from_numpy(np.sort(x.numpy())), "np.sort", "NumPy cannot be traced"),
        (lambda x: x * np.log([x.shape[0]])[0], "np.log", "NumPy cannot take a dynamic size"),
        (lambda x: x * {2: 1}.get(x.shape[0], 3), ".get(", "key of a dict"),
        (lambda x: torch.sparse.mm(x.to_sparse(), x.T), "to_sparse", "no sparse tensors"),
        (Layer(masks_its_weight), ".data *=", "self.weight * self.mask"),
        (lambda x: sum(x[x > 0].tolist()) + x, "tolist", "length of a selection"),
        (lambda x: x + torch.linspace(0, 9, x.shape[0], dtype=torch.long)[:, None], "linspace", "an operator here"),
    ],
)
def test_a_model_that_cannot_be_traced(function, line, advice):
    diagnostic = refusal(ConversionError, function)
    assert line in diagnostic.where.text and advice in diagnostic.help
