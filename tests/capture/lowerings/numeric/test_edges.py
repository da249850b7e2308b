"""Operators at the values where their plain formulas fail, each value to its own precision."""

import math

import pytest
import torch
from torch.nn import functional

from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from support.convert import convert, module_of

EXPORTERS = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
SIZES = torch.cat([torch.logspace(-30, 4, 120), torch.linspace(0, 1, 40)])
WIDE = torch.cat([SIZES, -SIZES])


def assert_same(function, *tensors, rtol=0.0, ranges=None, build=False, **sections):
    inputs = {f"x{i}": {"shape": list(x.shape), "dtype": x.numpy().dtype.name} for i, x in enumerate(tensors)}
    for spec, bounds in zip(inputs.values(), ranges or (), strict=False):
        spec["range"] = bounds
    result = convert(module_of(function), inputs, build=build, **sections)
    got = GraphRunner(result.fixed_path).run({name: x.numpy() for name, x in zip(inputs, tensors, strict=True)})
    for index, (actual, expected) in enumerate(zip(got.values(), function(*tensors), strict=True)):
        close = {"rtol": rtol, "atol": 1e-37 * bool(rtol), "equal_nan": True}
        torch.testing.assert_close(torch.tensor(actual), expected, **close, msg=lambda text, i=index: f"{i}: {text}")
    return result


@EXPORTERS
def test_logarithms(exporter):
    def logarithms(x, y):
        pairs = torch.logaddexp(x.abs(), y), torch.logaddexp2(x.abs(), y), torch.logaddexp(x - math.inf, y - math.inf)
        return x.log1p(), x.expm1(), functional.logsigmoid(x), functional.softplus(x), *pairs

    assert_same(logarithms, WIDE, WIDE.roll(7), rtol=2e-6, build=True, export={"exporter": exporter})


def test_losses_on_logits_and_on_probabilities():
    def losses(x, p):
        on_logits = functional.binary_cross_entropy_with_logits(x, torch.ones_like(x), reduction="none")
        return on_logits, functional.binary_cross_entropy(p, torch.zeros_like(p), reduction="none")

    assert_same(losses, WIDE[WIDE < 1], SIZES[SIZES <= 1], rtol=1e-5, ranges=[[-1, 1], [0, 1]])


def quotients(a, b):
    modes = [torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")]
    return *modes, a // b, a % b, a.fmod(b), a // 3600, a % -7, a.fmod(7), 1000 % b


@EXPORTERS
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int8])
def test_integers_are_divided_exactly(exporter, dtype):
    limit = torch.iinfo(dtype).max // 2
    a, b = torch.randint(-limit, limit, (300,), dtype=dtype), torch.randint(1, min(limit, 5000), (300,), dtype=dtype)
    b[::2] *= -1
    function = (lambda a, b: quotients(a, b)[:5]) if dtype == torch.int8 else quotients
    assert_same(function, a, b, ranges=[[-50, 50], [1, 9]], export={"exporter": exporter})


@EXPORTERS
def test_floats_are_divided_as_pytorch_does(exporter):
    a = torch.cat([torch.arange(-500, 500) / 10, torch.randn(1000) * torch.logspace(-9, 3, 1000)])
    b = torch.tensor([0.1, -0.1, 0.3, 2, math.pi, -1e-2, 1e30, 7]).repeat(250)

    def function(a, b):
        return *quotients(a, b), a // 0.1, a % 0.5, (a * 1e9) % 60, a.long() // 0.3

    result = assert_same(function, a, b, ranges=[[-1, 1], [1, 2]], build=True, export={"exporter": exporter})
    assert "Mod" not in result.ops, "TensorRT's own is not exact"


def test_a_quantile_takes_the_rank_that_pytorch_takes():
    def quantiles(x):
        ways = ("lower", "higher", "nearest", "midpoint", "linear")
        return [x.quantile(torch.tensor([0, 0.1, 0.35, 0.5, 0.7, 1]), interpolation=way) for way in ways]

    result = convert(module_of(quantiles), {"x": ["n"]}, {"n": (2, 8, 120)}, build=False)
    result.assert_right_at(*({"n": n} for n in range(2, 121)))


def test_arguments_that_are_left_out():
    def function(x, weight):
        return x.amax(), x.amin(keepdim=True), x.sum().amax(), functional.conv3d(x, weight)

    x, weight = torch.randn(1, 2, 3, 3, 3), torch.randn(3, 2, 2, 2, 2)
    assert_same(function, x, weight, rtol=1e-4, export={"exporter": "dynamo"})


def test_arguments_that_the_exporter_ignores():
    def function(x, start):
        whole = x.argmax(keepdim=True), x.argmin(keepdim=True), torch.linalg.vector_norm(x, keepdim=True)
        unread = torch.addmm(x - math.inf, x, x, beta=0, alpha=2), torch.baddbmm(x / 0, x[None], x[None], beta=0)
        steps = torch.linspace(x[0, 0], 3, 1), torch.logspace(2, x[0, 0], 1, 3)
        shares = start.expand(3).softmax(0, torch.float32), start.expand(3).log_softmax(0, torch.float32)
        return *whole, *unread, *steps, *shares, x.expand(2, 3, 3).matrix_power(0), x.narrow(1, start, 2)

    ranges = [[-1, 1], [0, 1]]
    assert_same(function, torch.randn(3, 3), torch.tensor(-2), rtol=1e-4, ranges=ranges, export={"exporter": "dynamo"})


def test_integers_in_operators_that_onnx_has_for_floats():
    def function(x):
        rounded = x.ceil(), x.floor(), x.round(), x.trunc()
        shuffled = functional.pixel_shuffle(torch.stack([x, x * 2, x * 3, x * 4]), 2)
        return *rounded, shuffled, x.isnan(), x.isinf(), x.isfinite(), x.relu(), x.angle(), torch.addmm(x, x, x, beta=3)

    x = torch.tensor([[2**24 + 1, -3], [0, 7]])
    assert_same(function, x, ranges=[[-9, 9]], build=True, export={"exporter": "dynamo"})


def test_logarithms_of_whole_powers_are_whole():
    def function(twos, tens):
        return twos.log2().floor(), twos.log2().ceil(), tens.log10().floor(), tens.log10().ceil()

    assert_same(function, 2 ** torch.arange(-60.0, 60), torch.tensor([10.0**n for n in range(11)]), ranges=[[2, 2]] * 2)


def test_the_statistics_of_a_layer_norm_far_from_zero():
    def function(x):
        return torch.native_layer_norm(x, [8], None, None, 1e-5)[1:]

    assert_same(function, torch.randn(3, 8) + 1000, rtol=1e-4)


def test_shapes_that_onnx_rejects():
    def function(x, index):
        return x.squeeze(0), x.scatter(1, index, x * 2), x.sum().scatter(0, index[0, 0] * 0, 2.5)

    x, index = torch.randn(3, 4), torch.tensor([[1], [3]])
    assert_same(function, x, index, ranges=[[-1, 1], [0, 3]], export={"exporter": "dynamo"})


def test_a_float64_fill_of_dynamic_size():
    result = convert(module_of(lambda x: torch.ones_like(x, dtype=torch.float64)), {"x": ["n"]}, {"n": (1, 2, 4)})
    result.assert_right_at({"n": 3})
