import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from support.graphs import fixed
from support.onnx_text import attributes, by_torch, tensor

DIMS = {"n": (1, 2, 3), "a": (7, 9, 14), "b": (7, 8, 11), "c": (7, 7, 9)}


def random_pool(seed, dilated):
    rng = random.Random(seed)
    axes = seed % 3 + 1
    kernel = [rng.randint(1, 3) for _ in range(axes)]
    stride = [rng.randint(1, 4) for _ in range(axes)]
    padding = [rng.randint(0, size // 2) for size in kernel]
    dilation = [rng.randint(1, 2) if dilated else 1 for _ in range(axes)]
    return axes, kernel, stride, padding, dilation, rng.random() < 0.7


def pool_graph(operator, axes, outputs="float[] y", **attrs):
    names = ", ".join(output.split()[-1] for output in outputs.split(","))
    x = tensor("x", ["n", 2, *"abc"[:axes]])
    return f"g ({x}) => ({outputs}) {{ {names} = {operator} {attributes(**attrs)} (x) }}"


def dims(axes):
    return {name: DIMS[name] for name in "nabc"[: axes + 1]}


@pytest.mark.parametrize("seed", range(9))
def test_max_pool_matches_pytorch_and_so_do_indices_in_ties(seed):
    axes, kernel, stride, padding, dilation, ceil = random_pool(seed, dilated=True)
    attrs = {
        "kernel_shape": kernel,
        "strides": stride,
        "pads": padding * 2,
        "dilations": dilation,
        "ceil_mode": int(ceil),
    }

    def pool(x):
        values, indices = getattr(F, f"max_pool{axes}d")(x, kernel, stride, padding, dilation, ceil, True)
        planes = torch.arange(x.shape[0] * 2).view(-1, 2, *[1] * axes)
        return values, indices + planes * x[0, 0].numel()

    ties = {"x": np.random.default_rng(seed).integers(0, 2, (2, 2, *[8] * axes)).astype(np.float32)}
    graph = pool_graph("MaxPool", axes, "float[] y, int64[] i", **attrs)
    assert fixed(graph, dims(axes), expected=by_torch(pool), feeds=[ties], build=seed == 1).fired["max-pool-indices"]
    fixed(pool_graph("MaxPool", axes, **attrs), dims(axes), expected=by_torch(lambda x: pool(x)[0]), build=seed == 4)


@pytest.mark.parametrize("seed", range(12))
def test_average_pool_that_rounds_up_matches_pytorch(seed):
    axes, kernel, stride, padding, _, _ = random_pool(seed, dilated=False)
    counted = seed % 2
    graph = pool_graph(
        "AveragePool",
        axes,
        kernel_shape=kernel,
        strides=stride,
        pads=padding * 2,
        ceil_mode=1,
        count_include_pad=counted,
    )
    pool = by_torch(lambda x: getattr(F, f"avg_pool{axes}d")(x, kernel, stride, padding, True, bool(counted)))
    assert "Gather" not in fixed(graph, dims(axes), expected=pool, build=seed == 1).ops


def test_a_window_that_starts_in_the_padding_is_dropped_in_the_engine_too():
    text = "g (float[1,2,5,5] x) => (float[] y) { y = MaxPool <kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1> (x) }"  # noqa: E501
    expected = by_torch(lambda x: F.max_pool2d(x, 2, 2, 1, ceil_mode=True))
    assert fixed(text, expected=expected, build=True).ops == {"MaxPool": 1}
    with pytest.raises(Exception, match="rounds the output size"):
        fixed(text, expected=expected, disable=["pool-windows"])


@pytest.mark.parametrize(
    "attrs",
    [{"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}, {"kernel_shape": [2, 2], "pads": [1, 0, 1, 0]}],
)
def test_ordinary_pools_are_left_alone(attrs):
    assert not fixed(pool_graph("MaxPool", 2, **attrs), dims(2)).fired


def test_a_window_too_large_for_tensorrt_becomes_a_reduction():
    text = "g (float[1,1,320,320] x) => (float[] y) { y = AveragePool <kernel_shape=[320,320]> (x) }"
    assert fixed(text, build=True).ops == {"ReduceMean": 1}


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER"])
def test_implied_padding_follows_a_dynamic_size(padding):
    graph = pool_graph("MaxPool", 2, "float[] y, int64[] i", kernel_shape=[3, 2], strides=[2, 2], auto_pad=padding)
    assert fixed(graph, dims(2)).fired["max-pool-indices"]


def test_lp_pool_of_a_higher_power():
    assert fixed(pool_graph("LpPool", 2, p=3, kernel_shape=[2, 3], strides=[2, 1]), dims(2), build=True).fired[
        "lp-pool"
    ]
    assert not fixed(pool_graph("LpPool", 2, p=2, kernel_shape=[2, 3]), dims(2)).fired


@pytest.mark.parametrize("size", ["", ", s"])
def test_max_unpool(size):
    text = f"""g (float[n,2,8,6] x) => (float[] y) {{
        p, i = MaxPool <kernel_shape=[2,2], strides=[2,2]> (x)
        s = Shape(x)
        y = MaxUnpool <kernel_shape=[2,2], strides=[2,2]> (p, i{size}) }}"""
    expected = by_torch(lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2))
    assert fixed(text, dims(0), expected=expected, build=bool(size)).fired["max-unpool-scatter"]
