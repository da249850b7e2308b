"""A size stays dynamic through the functions that PyTorch would hand it to as a plain number."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pth2trt.pipeline.capture.lowerings.sizes.ranges import linspace
from pth2trt.pipeline.errors import ConversionError
from support.convert import exported, module_of
from support.lowered import Function
from support.torch_releases import not_on_pytorch_2_8

ROWS, DIMS = {"x": ["n", 4]}, {"n": (1, 8, 1100)}
SIZES = [{"n": n} for n in (1, 2, 9, 125, 999, 1000, 1024, 1025)]


def spaced(x):
    n = len(x)
    ramps = torch.linspace(-1 + 1 / n, 1, n, device=x.device) + torch.logspace(0, -2, steps=n, base=2)
    return x * ramps[:, None], x[torch.linspace(0, n - 1, 7).long()]


def constructors(x):
    n = x.size(0)
    assert isinstance(torch.LongTensor([1]), torch.LongTensor)
    return (
        x.type(torch.FloatTensor) / torch.FloatTensor([[n, 2, n / 2, 1]]) + torch.Tensor([n, 2, 3, 4]),
        torch.LongTensor([n]) + torch.as_tensor(x.shape) + torch.from_numpy(np.array(x.shape)),
        x.new_tensor([n, 2]).sum() + x.new(n, 4).fill_(2) + torch.FloatTensor(x.size()).zero_(),
    )


def constructors_as_types(x, kind=torch.FloatTensor):
    def scaled(y: torch.FloatTensor | None, factor: int | torch.LongTensor):
        return y * factor

    assert kind == torch.FloatTensor != torch.LongTensor and torch.FloatTensor in {kind}
    return scaled(x, torch.tensor([torch.tensor([1]), 2, 3, 4]))


def read_back(x):
    shapes = torch.as_tensor([x.shape, (len(x) + 1, 2)])
    assert (shapes[:, 0] * shapes[:, 1]).sum() == 6 * len(x) + 2
    tokens = torch.cat([x.flatten(), F.pad(x[:, :2], (0, 0, 0, 1)).flatten()])
    parts = tokens.split([h * w for h, w in shapes])
    return [part.view(w, h) * torch.linspace(0.5, h - 0.5, h) for part, (h, w) in zip(parts, shapes, strict=True)]


def written_through_a_view(x):
    shape = torch.tensor(x.shape)
    shape[:1].add_(1)
    return x * shape[0].item()


def functions(x):
    n = x.shape[0]
    scales = np.log(n) + np.float64(2) / np.sqrt(n) + np.clip(n, 3, 9) + np.round(n / 7)
    return x * scales, x * (math.log(n, 512) + math.exp(-n / 100) + math.atan(n) + math.hypot(*x.shape))


def ratios(x):
    steps, ratio = torch.arange(len(x)), max(len(x) / 4, 1.0)
    sums = steps + ratio, steps - ratio, ratio - steps, 1.5 - steps
    return *sums, steps * ratio, steps / len(x), steps / ratio, steps < ratio, x * ratio


def logarithms_as_sizes(x):
    """Python's `log(125, 5)` is just above 3, and its `log10(1000)` is exact."""
    n = x.shape[0]
    padded = F.pad(x, (0, 0, 0, int(2 ** np.ceil(np.log2(n))) - n))
    return padded, x[: int(math.log10(n)) + 1], x[: math.ceil(math.log(n, 5)) + 1], x[: np.ceil(n / 3).astype(int)]


@pytest.mark.parametrize(
    "function",
    [
        spaced,
        pytest.param(constructors, marks=not_on_pytorch_2_8("some old tensor constructors with a dynamic size")),
        constructors_as_types,
        read_back,
        written_through_a_view,
        functions,
        ratios,
        logarithms_as_sizes,
    ],
)
def test_the_graph_is_right_at_other_sizes(function):
    result = exported(module_of(function), ROWS, DIMS, export={"exporter": "dynamo"})
    result.assert_right_at(*SIZES)
    assert type(torch.LongTensor).__name__ == "tensortype" and not hasattr(torch.SymInt, "astype")


def test_linspace_picks_the_frames_that_pytorch_picks():
    for length in range(1, 120):
        for count in (1, 2, 7, 16, length):
            picked = linspace(torch.tensor(0.0), length - 1, count).long()
            assert torch.equal(picked, torch.linspace(0, length - 1, count).long())


def test_an_array_of_a_dynamic_length_is_refused_at_its_line():
    def ramp(x):
        steps = np.linspace(0, 1, x.shape[0], dtype=np.float32)
        return x * torch.from_numpy(steps)[:, None]

    with pytest.raises(ConversionError) as refusal:
        exported(module_of(ramp), ROWS, DIMS)
    assert "np.linspace" in refusal.value.diagnostics[0].where.text


def fault_after_int(lengths):
    y = torch.ones(9)[: int(lengths.max())]
    return torch.from_numpy(y.numpy())


def int_as_a_type_before_int(lengths):
    y = torch.ones(9, dtype=int)
    return y[: int(lengths.max())]


@pytest.mark.parametrize(("function", "line"), [(fault_after_int, "y.numpy()"), (int_as_a_type_before_int, "y[: int(")])
@not_on_pytorch_2_8("a slice that ends at `int` of a tensor")
def test_a_refusal_comes_from_the_trace_that_got_further(function, line):
    inputs = {"lengths": {"shape": [2], "dtype": "int64", "range": [1, 9]}}
    with pytest.raises(ConversionError) as refusal:
        exported(module_of(function), inputs, export={"exporter": "dynamo"})
    assert line in refusal.value.diagnostics[0].where.text


@not_on_pytorch_2_8("a slice that ends at `int` of a tensor")
def test_a_slice_may_end_at_the_longest_length():
    def trimmed(x, lengths, attention):
        x = x[:, : int(max(lengths))]
        padding = torch.arange(lengths.max())[None] >= lengths[:, None]
        return attention(x, x, x, key_padding_mask=padding, need_weights=False)[0]

    model = Function(trimmed, attention=nn.MultiheadAttention(4, 2, batch_first=True)).eval()
    inputs = {"x": ["n", 9, 4], "lengths": {"shape": ["n"], "dtype": "int64", "range": [1, 9]}}
    x = np.random.default_rng(0).normal(size=(2, 9, 4)).astype(np.float32)
    feeds = [{"x": x, "lengths": np.array(lengths)} for lengths in ([1, 1], [2, 5], [9, 3])]
    exported(model, inputs, {"n": (1, 2, 3)}).assert_right_at(*feeds)
