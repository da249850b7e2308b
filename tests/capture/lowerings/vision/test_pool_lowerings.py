"""Each model returns many pools, so that one export checks them all at every probed size."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from support.convert import convert, module_of

IMAGE = {"x": ["n", 2, "h", "w"]}
DIMS = {"n": (1, 2, 3), "h": (8, 12, 21), "w": (9, 16, 26)}
DYNAMO = {"export": {"exporter": "dynamo"}}


def of_rank(x, axes, batched):
    x = {1: x[..., 0], 2: x, 3: torch.stack([x, -x, x * x, x + 1, 1 - x], 2)}[axes]
    return x if batched else x[0]


def random_pool(seed):
    rng = random.Random(seed)
    axes, batched, ceil = seed % 3 + 1, rng.random() < 0.7, rng.random() < 0.5
    divisors = [rng.choice((None, 3, 4)) for _ in range(axes)]
    strides, fixed = ([rng.randint(1, 3) for _ in range(axes)] for _ in range(2))
    padded, dilation, counted, divisor = (
        rng.random() < 0.5,
        rng.randint(1, 2),
        rng.random() < 0.5,
        rng.choice((None, 5)),
    )
    kind = ("max", "avg", "indices", "lp")[seed % 4]

    def pool(x):
        x = of_rank(x, axes, batched)
        kernel = [n // by + 1 if by else size for n, by, size in zip(x.shape[-axes:], divisors, fixed, strict=True)]
        padding = [size // 2 * padded for size in kernel]
        if kind == "lp":
            return getattr(F, f"lp_pool{axes}d")(x, 2, kernel if axes > 1 else kernel[0], strides, ceil)
        if kind == "avg":
            return getattr(F, f"avg_pool{axes}d")(x, kernel, strides, padding, ceil, counted, *[divisor][: axes - 1])
        return getattr(F, f"max_pool{axes}d")(x, kernel, strides, padding, dilation, ceil, kind == "indices")

    return pool


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 24), marks=pytest.mark.slow)])
def test_kernels_computed_from_shapes_match_pytorch(seeds):
    pools = list(map(random_pool, seeds))
    result = convert(module_of(lambda x: [pool(x) for pool in pools]), IMAGE, DIMS, build=False, **DYNAMO)
    assert "If" not in result.ops
    result.assert_right_at({"x": np.random.default_rng(0).integers(0, 2, (2, 2, 11, 13)).astype(np.float32)})


def adaptive_pools(x):
    h, w = x.shape[2:]
    return (
        F.adaptive_avg_pool2d(x, (3, None)),
        F.adaptive_avg_pool2d(x[0], (h // 2, w + 3)),
        F.adaptive_avg_pool1d(x.flatten(2), 7),
        F.adaptive_avg_pool3d(of_rank(x, 3, True), (2, 30, 1)),
        F.adaptive_max_pool2d(x, (h // 3, 5), return_indices=True),
        torch.nn.AdaptiveMaxPool1d(4)(x[0, 0]),
        F.adaptive_max_pool3d(of_rank(x, 3, False), (1, 5, 6), return_indices=True),
        F.interpolate(x, scale_factor=0.75, mode="area"),
    )


@pytest.mark.slow
def test_adaptive_pools_are_exact_at_every_size():
    result = convert(module_of(adaptive_pools), IMAGE, DIMS, **DYNAMO)
    assert "If" not in result.ops
    result.assert_right_at(*({"n": 1, "h": h, "w": h + 5} for h in range(8, 22)))


def test_a_kernel_that_spans_its_axis_is_a_reduction():
    def pools(x):
        return F.avg_pool2d(x, x.size()[2:]), F.max_pool2d(x, (x.size(2), 1)), F.max_pool1d(x[..., 0], x.shape[2])

    ops = convert(module_of(pools), IMAGE, DIMS, build=False, **DYNAMO).ops
    assert (ops["ReduceMean"], ops["ReduceMax"], ops["Range"], ops["MaxPool"]) == (1, 2, 0, 0)


class ConstantSizes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("stored", torch.tensor(2))
        self.plain = torch.tensor([3, 2])

    def forward(self, x):
        channels = torch.tensor(x.shape[1]).int()
        return (
            F.max_pool2d(x, [3], [channels, channels]),
            F.max_pool2d(x, self.stored, ceil_mode=True),
            F.avg_pool2d(x, tuple(self.plain), np.int64(1)),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=2),
            F.adaptive_avg_pool2d(F.interpolate(x, (8, 6), mode="bilinear"), (4, 2)),
        )


def test_constant_sizes_in_any_spelling_give_native_pools():
    ops = convert(ConstantSizes(), IMAGE, DIMS, **DYNAMO).ops
    assert (ops["MaxPool"], ops["AveragePool"], ops["Range"], ops["If"]) == (2, 3, 0, 0)


def unpools(x):
    line = F.max_unpool1d(*F.max_pool1d(x[0, 0], 3, return_indices=True), 3)
    return line, F.max_unpool2d(*F.max_pool2d(x, 3, 2, 1, return_indices=True), 3, 2, 1, x.shape)


@pytest.mark.slow
def test_unpooling_to_a_dynamic_size():
    assert convert(module_of(unpools), IMAGE, DIMS, **DYNAMO).ops["ScatterElements"] == 2


class Scripted(torch.nn.Module):
    def forward(self, x):
        values, indices = F.max_pool2d(x, 2, return_indices=True)
        return (
            F.adaptive_avg_pool2d(x, (3, 5)),
            F.adaptive_max_pool1d(x[0], 4),
            F.avg_pool2d(x, x.size()[2:]),
            F.max_pool2d(x, (x.size(2), x.size(3) // 3)),
            F.avg_pool2d(x, 3, 2, 1, True, True, 4),
            F.max_pool2d(x, 3, ceil_mode=True),
            values,
            indices,
        )


@pytest.mark.parametrize("scripted", [False, True])
def test_the_torchscript_exporter_spells_the_same_pools(scripted):
    module = torch.jit.script(Scripted()) if scripted else Scripted()
    assert convert(module, IMAGE, DIMS, build=False, export={"exporter": "torchscript"}).ops["MaxPool"] == 1
