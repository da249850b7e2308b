import math
import random

import pytest
import torch

from support.lowered import assert_agrees, lowered

aten = torch.ops.aten
SHAPES = [(), (1,), (7,), (3, 1, 4), (2, 70, 3), (130,)]


def with_edges(shape, *edges):
    x = torch.randn(shape).round(decimals=1)  # Rounding makes ties.
    for edge in edges:
        x = torch.where(torch.rand(shape) < 0.04, edge, x)
    return x


def axes(shape):
    return [axis - random.choice([0, len(shape)]) for axis in range(len(shape))] or [0]


@pytest.mark.parametrize("shape", SHAPES)
def test_running_reductions(shape):
    for axis in axes(shape):
        assert_agrees(aten.cumprod.default, with_edges(shape, 0.0), axis)
        assert_agrees(aten.logcumsumexp.default, with_edges(shape, -math.inf) * 200, axis)
        assert_agrees(aten.cummax.default, with_edges(shape, math.nan, math.inf), axis)
        assert_agrees(aten.cummin.default, with_edges(shape, math.nan, -math.inf), axis)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float16, torch.float64])
def test_running_reductions_keep_pytorchs_types(dtype):
    x = torch.randint(0, 3, (3, 9)).to(dtype)
    assert_agrees(aten.cumprod.default, x, 1)
    assert_agrees(aten.cummax.default, x, 1)
    assert_agrees(aten.cumsum.default, x, 1, dtype=torch.float32)


def test_a_plain_cumsum_is_left_alone():
    assert lowered(aten.cumsum.default, torch.ones(3), 0) is NotImplemented


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, math.inf])
def test_distances(p):
    width = random.choice([3, 20])
    assert_agrees(aten.cdist.default, torch.randn(2, 1, 30, width), torch.randn(3, 4, width), p)
    assert_agrees(aten.cdist.default, torch.randn(40, 20), torch.randn(5, 20), p, random.choice([None, 1, 2]))
    assert_agrees(aten.pdist.default, torch.randn(random.randint(2, 40), width), p)


def test_pdist_pairs_every_row_of_a_long_list():
    x = torch.randn(3000, 1)
    assert torch.equal(lowered(aten.pdist.default, x, 1), torch.pdist(x, 1))


def test_a_point_is_at_distance_zero_from_itself():
    x = torch.randn(100, 3) + 1000
    assert not lowered(aten.cdist.default, x, x).diagonal().any()
