"""Loops over shifts along two axes, as in optical flow, run once for all shifts."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from pth2trt.pipeline.surgery.rules.slices import shifted_products
from support.convert import convert, module_of
from support.graphs import fixed

INPUTS = {name: [2, 4, "h", "w"] for name in "ab"}
DIMS = {"h": (4, 5, 9), "w": (4, 7, 12)}
SHIFTS = [(-1, -2), (-1, 1), (0, -2), (0, 0), (2, 0), (2, 1)]


def overlap(shift):
    return slice(max(-shift, 0), -shift if shift > 0 else None)


def from_a_padded_image(a, b):
    (h, w), padded = a.shape[2:], F.pad(b, (2, 2, 2, 2))
    return torch.stack([(a * padded[..., 2 + y : 2 + y + h, 2 + x : 2 + x + w]).sum(1) for y, x in SHIFTS], 1)


def assigned_to_blocks(a, b):
    volume = a.new_full((2, len(SHIFTS), *a.shape[2:]), 0.5)
    for index, (y, x) in enumerate(SHIFTS):
        difference = a[..., overlap(y), overlap(x)] - b[..., overlap(-y), overlap(-x)]
        volume[:, index, overlap(y), overlap(x)] = difference.abs().sum(1)
    return volume


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("function", [from_a_padded_image, assigned_to_blocks])
def test_a_correlation_is_computed_once(function, exporter):
    result = convert(module_of(function), INPUTS, DIMS, export={"exporter": exporter})
    result.assert_right_at(*({"h": h, "w": w} for h in (4, 6, 9) for w in (4, 5, 12)))
    assert result.ops["ReduceSum"] == 1
    assert result.build.kernels <= 2


def padded_products(body="c# = ReduceSum(m#, one)", rows=(2, 4, 6), columns=(2, 5, 8)):
    """Nine shifts of up to two, each padded back to the full size."""
    nodes, constants = [], {"one": [1], "two": [2], "both": [2, 3], "origin": [0, 0], "end": [99, 99]}
    for n, (y, x) in enumerate(itertools.product(range(3), repeat=2)):
        constants |= {f"s{n}": [y, x], f"e{n}": [-y or 99, -x or 99], f"pads{n}": [0, 0, y, x, 0, 0, 0, 0]}
        step = f"a# = Slice(a, s#, end, both) b# = Slice(b, origin, e#, both) m# = Mul(a#, b#) {body}"
        nodes.append(f"{step} p# = Pad(c#, pads#)".replace("#", str(n)))
    joined = f"y = Concat<axis=1>({', '.join(f'p{n}' for n in range(9))})"
    text = f"g (float[2,4,h,w] a, float[2,4,h,w] b) => (float[] y) {{ {' '.join(nodes)} {joined} }}"
    return fixed(text, {"h": rows, "w": columns}, constants=constants, probes=8)


@pytest.mark.parametrize("rows", [(2, 4, 6), (3, 3, 3)])
def test_also_where_a_shift_leaves_one_row_or_none(rows):
    assert padded_products(rows=rows).ops["ReduceSum"] == 1


def test_shifts_are_grouped_to_stay_within_memory(monkeypatch):
    monkeypatch.setattr(shifted_products, "MEMORY_BUDGET", 5 * (2 * 4 * 6 * 8 * 4))
    assert padded_products().ops["ReduceSum"] == 2


def test_a_body_that_looks_along_a_shifted_axis_is_not_batched():
    body = "r# = ReduceMax(m#, two) d# = Sub(m#, r#) c# = ReduceSum(d#, one)"
    assert "batch-shifted-slices" not in padded_products(body, rows=(3, 4, 6), columns=(3, 5, 8)).fired
