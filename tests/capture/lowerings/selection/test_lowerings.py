"""Each decomposition, run eagerly against the operator that it replaces; then whole conversions."""

import random

import pytest
import torch
from torch.nn import functional
from torchvision import ops

from pth2trt.pipeline.capture.lowerings.selection import LOWERINGS
from support.convert import convert, module_of
from support.lowered import assert_close

aten = torch.ops.aten
REPLACEMENTS = {key: function for each in LOWERINGS for key, function in {**each.calls, **each.decompositions}.items()}
seeded = pytest.mark.parametrize("seed", range(12))


def agrees(operator, *args, **kwargs):
    assert_close(REPLACEMENTS[operator](*args, **kwargs), operator(*args, **kwargs))


def draw(seed, least_rank=1):
    """A generator, a tensor of distinct values, and one of its axes."""
    torch.manual_seed(seed)
    chance = random.Random(seed)
    x = torch.randn([chance.randint(1, 5) for _ in range(chance.randint(least_rank, 4))])
    return chance, x, chance.randrange(-x.dim(), x.dim())


@seeded
def test_masks(seed):
    chance, x, _ = draw(seed, least_rank=3)
    start = chance.randrange(2)
    mask = torch.rand(x.shape[start : start + chance.randint(1, 2)]) < chance.choice([0, 0.5, 0.5, 1])
    lone = [*[None] * start, mask]
    mixed = [torch.rand(len(x)) < 0.6, None, torch.tensor([0], dtype=torch.int32)]
    for indices in (lone, mixed):
        agrees(aten.index.Tensor, x, indices)
        shape = aten.index.Tensor(x, indices).shape
        for values in (torch.tensor(2.0), torch.randn(shape), torch.randn([1] * len(shape)), torch.randn(shape[-1:])):
            agrees(aten.index_put.default, x, indices, values, bool(seed % 2))
    agrees(aten.masked_select.default, x, x[0] > 0)
    agrees(aten.masked_scatter.default, x, x[0] > 0, torch.randn(2, x.numel()))
    agrees(aten.nonzero_static.default, x > 0, size=7, fill_value=-2)


def test_integer_indices_and_plain_scatters_are_left_to_the_exporter():
    x, index = torch.randn(3), torch.tensor([0, 0, 2])
    assert REPLACEMENTS[aten.index.Tensor](x, [index]) is NotImplemented
    assert REPLACEMENTS[aten.index_put.default](x, [index], x) is NotImplemented
    assert REPLACEMENTS[aten.scatter_reduce.two](x, 0, index, x, "amax") is NotImplemented


@seeded
def test_repeat_interleave(seed):
    _, x, axis = draw(seed)
    repeats = torch.randint(0, 1 + seed % 4, [x.shape[axis]])
    agrees(aten.repeat_interleave.Tensor, repeats.int())
    agrees(aten.repeat_interleave.self_Tensor, x, repeats, axis)
    agrees(aten.repeat_interleave.self_Tensor, x, torch.tensor(2))


@seeded
def test_order_statistics(seed):
    chance, x, axis = draw(seed)
    keep = bool(seed % 2)
    agrees(aten.sort.stable, x.half(), stable=True, dim=axis, descending=keep)
    agrees(aten.kthvalue.default, x, chance.randint(1, x.shape[axis]), axis, keep)
    # PyTorch's own topk, which stands in for ONNX's here, has no order of ties.
    assert_close(REPLACEMENTS[aten.mode.default](x.round(), axis, keep)[0], x.round().mode(axis, keep).values)
    for y in (x, torch.where(x > 0.8, torch.nan, x)):
        for name in ("median", "nanmedian"):
            agrees(getattr(aten, name).default, y)
            agrees(getattr(aten, name).dim, y, axis, keep)
        for name in ("quantile", "nanquantile"):
            mode = chance.choice(["linear", "lower", "higher", "nearest", "midpoint"])
            agrees(getattr(aten, name).default, y, torch.tensor([0, 0.3, 0.5, 1]), axis, keep, interpolation=mode)
            agrees(getattr(aten, name).scalar, y, 0.4, None, keep, interpolation=mode)


@seeded
def test_unique(seed):
    _, x, axis = draw(seed)
    x = (x > 0) if seed % 2 else x.to(torch.int8)
    agrees(aten._unique2.default, x, True, True, True)
    agrees(aten.unique_dim.default, x, axis, True, True, True)
    agrees(aten.unique_consecutive.default, x, True, True)
    agrees(aten.unique_consecutive.default, x, True, True, axis)


@seeded
def test_search(seed):
    chance, x, _ = draw(seed)
    x, options = x.mul(3).round(), {"right": seed % 2 == 0, "out_int32": seed % 3 == 0}
    rows = torch.randint(-5, 5, [*x.shape[:-1], chance.choice([0, 1, 16, 17])])
    agrees(aten.searchsorted.Tensor, rows.sort().values, x, **options)
    agrees(aten.searchsorted.Tensor, rows, x, sorter=rows.argsort(), side="right")
    agrees(aten.bucketize.Tensor, torch.where(x > 3, torch.nan, x), rows.flatten().sort().values, **options)
    agrees(aten.isin.Tensor_Tensor, x, rows, invert=seed % 2 == 0)


@seeded
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
def test_scatters(seed, reduce):
    _, x, axis = draw(seed)
    x = x.mul(4).long() if seed % 3 == 0 else x
    index, source = torch.randint(x.shape[axis], x.shape), functional.pad(x.flip(axis), (0, 1)) + 1
    agrees(aten.scatter_reduce.two, x, axis, index, source, reduce, include_self=bool(seed % 2))
    line = torch.randint(x.shape[axis], [x.shape[axis]])
    if reduce == "sum":
        agrees(aten.index_add.default, x, axis, line.int(), x, alpha=2)
        agrees(aten.put.default, x, index, x, True)
        agrees(aten.scatter.value_reduce, x, axis, index, 3, reduce="multiply")
    else:
        agrees(aten.index_reduce.default, x, axis, line, x.flip(0), reduce, include_self=bool(seed % 2))


@seeded
def test_histograms(seed):
    _, x, _ = draw(seed)
    ids = x.flatten().abs().mul(3).long()
    agrees(aten.bincount.default, ids[: seed * 3], None, seed % 5)
    agrees(aten.bincount.default, ids, x.flatten())
    agrees(aten.histc.default, x, 7, *((-1, 1) if seed % 2 else ()))


@seeded
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(seed, mode):
    torch.manual_seed(seed)
    weight, ids = torch.randn(4, 3), torch.randint(4, (5, 2))
    options = {"mode": mode, "padding_idx": [None, 0, -1][seed % 3], "max_norm": 1.0 if seed > 8 else None}
    weights = torch.rand(5, 2) if mode == "sum" else None
    agrees(functional.embedding_bag, ids, weight.clone(), per_sample_weights=weights, **options)
    offsets = torch.tensor([0, 0, 3, 4, 4, 10])
    agrees(functional.embedding_bag, ids.flatten(), weight, offsets, include_last_offset=bool(seed % 2), **options)


def converted(function, inputs, dims, **options):
    return convert(module_of(function), inputs, dims, export={"exporter": "dynamo"}, **options)


def ids(shape, high):
    return {"shape": shape, "dtype": "int64", "range": [0, high]}


@pytest.mark.slow
def test_writes_through_masks_have_no_size_from_data():
    def model(x):
        y, keep, rows = x.clone(), x[..., 0] > 0, x[:, 0, 0] > 0
        y[keep] = x[keep].softmax(-1) + x[keep].sum(0)
        y[rows, 1] = x[rows, 2] * 2
        y[:, x[0, :, 0] > 0] = 0.5
        y[x > 0.5] += 1
        return y.masked_scatter(x < -0.5, x[x < -0.5].exp())

    result = converted(model, {"x": ["n", 3, 4]}, {"n": (1, 4, 9)})
    assert not result.fired["nonzero"] and not result.fired["size-from-data"]


@pytest.mark.slow
def test_sizes_from_data():
    def model(x, counts):
        found = torch.unique_consecutive(counts, return_counts=True)
        pairs = torch.stack([counts, counts // 2], 1).unique(dim=0, return_inverse=True)
        return x[x.sum(1) > 0, 1:], x.T.repeat_interleave(counts, dim=1), counts.bincount(x[:, 0]), *found, *pairs

    result = converted(model, {"x": ["n", 3], "counts": ids(["n"], 3)}, {"n": (1, 4, 30)})
    result.assert_right_at({"x": -torch.ones(3, 3).numpy(), "counts": torch.zeros(3).long().numpy()})


def test_sorting_and_searching_with_ties():
    def model(x, y):
        edges = y.sort().values
        searches = torch.searchsorted(edges, x), torch.bucketize(x, torch.arange(19) // 2, right=True)
        return *x.sort(stable=True, descending=True), *x.median(1), x.mode(1).values, x.float().quantile(0.3), *searches

    converted(model, {"x": ids([2, "n"], 9), "y": ids([2, "m"], 9)}, {"n": (1, 8, 40), "m": (1, 20, 70)})


def test_a_saved_embedding_bag():
    program = torch.export.export(torch.nn.EmbeddingBag(9, 4, padding_idx=0), (torch.ones(3, 5, dtype=torch.int64),))
    assert convert(program, {"input": ids([3, 5], 8)}, build=False).fired["embedding-bag"]


@pytest.mark.slow
def test_the_torchscript_exporters_spellings():
    def model(x, voxel):
        y, keep = x.clone(), x[:, 0] > 0
        y[keep] = x[keep] * 2
        boxes = torch.cat([x[:, :2], x[:, :2] + x[:, 2:].abs()], 1)
        pooled = x.new_zeros(5, 4).scatter_add(0, voxel[:, None].expand_as(x), x)
        found = voxel.unique(return_inverse=True, return_counts=True)
        return y, x.masked_select(x > 0), ops.nms(boxes, x[:, 0], 0.3), pooled, *x[:, 1].sort(), *found

    inputs = {"x": ["n", 4], "voxel": ids(["n"], 4)}
    convert(module_of(model), inputs, {"n": (2, 8, 30)}, export={"exporter": "torchscript"})


@pytest.mark.slow
def test_pooling_by_index():
    table = torch.randn(50, 4)

    def model(x, voxel):
        means = x.new_zeros(50, 4).index_reduce(0, voxel, x, "mean", include_self=False)
        peaks = x.new_zeros(50, 4).scatter_reduce(0, voxel[:, None].expand_as(x), x, "amax", include_self=False)
        return means, peaks, functional.embedding_bag(voxel, table, torch.tensor([0, 0, 2]), mode="max")

    converted(model, {"x": ["n", 4], "voxel": ids(["n"], 49)}, {"n": (2, 8, 6000)})
