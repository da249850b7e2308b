"""A side of a branch on a size is dropped only where it is proved to be the same as the other."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pth2trt.pipeline.capture.branches.proof import are_same
from pth2trt.pipeline.capture.lowerings import LOWERINGS
from pth2trt.pipeline.capture.model.wrapped import WrappedModel
from pth2trt.pipeline.capture.sizes.formula import all_of
from pth2trt.pipeline.capture.sizes.space import SizeSpace
from pth2trt.pipeline.capture.tracing.trace import Tracer
from pth2trt.pipeline.errors import ConversionError
from support.convert import config_for, exported, module_of

INPUTS, DIMS = {"x": [1, 4, 4, "n"]}, {"n": (4, 13, 400)}
TABLES = torch.arange(4.0)[:, None], torch.arange(4.0)[:, None] + 1e-6


class Net(nn.Module):
    """One side is for multiples of 8."""

    def __init__(self, short, general):
        super().__init__()
        self.short, self.general = short, general
        self.first, self.second = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)
        self.second.load_state_dict(self.first.state_dict())

    def forward(self, x):
        x, n = x.exp(), x.shape[3]
        return (self.general if n % 8 else self.short)(self, x, n).sin()


def is_proved(short, general):
    config = config_for(INPUTS, DIMS)
    tracer = Tracer(WrappedModel(Net(short, general), config), LOWERINGS)
    own, other = tracer.trace({"n": 16}), tracer.trace({"n": 13})
    assert (own.error, other.error) == (None, None)
    domain = all_of(guard.condition for guard in own.log.guards() if guard.kind == "branch")
    return are_same(own, other, domain, SizeSpace(config.profile))


def nothing(self, x, n):
    return x


def regrids(self, x, n):
    tokens = x.flatten(2).transpose(1, 2)
    grid = F.interpolate(tokens.reshape(1, 4, n, -1).permute(0, 3, 1, 2), (4, -(-n // 8) * 8), mode="bicubic")
    return torch.cat([grid[:, :1], grid[:, 1:]], 1)


def writes(value, copy=lambda x, n: x):
    def side(self, x, n):
        copy(x, n)[:, 0] = value
        return x

    return side


def in_a_block(scale):
    def side(self, x, n):
        with torch.autocast("cpu", enabled=False):
            return x * scale(n)

    return side


SAME = {
    "pad": (nothing, lambda self, x, n: F.pad(x, (0, -n % 8, 0, 0), mode="reflect")),
    "pad and crop": (
        lambda self, x, n: self.first(x),
        lambda self, x, n: self.first(F.pad(x, (0, -n % 8)))[..., :n].contiguous(),
    ),
    "pad by cat": (nothing, lambda self, x, n: torch.cat([x, x.new_zeros(1, 4, 4, -n % 8)], -1)),
    "narrow": (nothing, lambda self, x, n: x.narrow(3, 0, n - n % 8)),
    "nearest": (nothing, lambda self, x, n: F.interpolate(x, (4, n + n % 8))),
    "area": (nothing, lambda self, x, n: F.adaptive_avg_pool2d(x, (4, n - n % 8))),
    "rearranged": (nothing, regrids),
    "roll": (nothing, lambda self, x, n: x.roll(n % 8, 3)),
    "scale": (in_a_block(lambda n: 1), in_a_block(lambda n: 1 + n % 8)),
    "write": (writes(2), writes(2, lambda x, n: x[..., : n - n % 8])),
}
OTHER = {
    "constant": (lambda self, x, n: x.clamp(max=50), lambda self, x, n: x.clamp(max=60)),
    "attribute": (lambda self, x, n: F.leaky_relu(x, 0.1), lambda self, x, n: F.leaky_relu(x, 0.2)),
    "table": (lambda self, x, n: x + TABLES[0], lambda self, x, n: x + TABLES[1]),
    "operand order": (lambda self, x, n: x.where(x < 50, -x), lambda self, x, n: (-x).where(x < 50, x)),
    "weights": (lambda self, x, n: self.first(x), lambda self, x, n: self.second(x)),
    "axis": (lambda self, x, n: x.softmax(1), lambda self, x, n: x.softmax(2)),
    "transposed": (nothing, lambda self, x, n: x.transpose(1, 2)),
    "shuffled": (nothing, lambda self, x, n: x.view(1, 2, 2, 4, n).transpose(1, 2).reshape(1, 4, 4, n)),
    "halves swapped": (nothing, lambda self, x, n: torch.cat([x[:, 2:], x[:, :2]], 1)),
    "rounded": (nothing, lambda self, x, n: x.half().float()),
    "floor": (nothing, lambda self, x, n: x.div(1, rounding_mode="floor")),
    "rolled at one size": (nothing, lambda self, x, n: x.roll(torch.sym_max(0, 1 - (n - 208) * (n - 208)), 3)),
    "in a block": (in_a_block(lambda n: 2), in_a_block(lambda n: 3)),
    "written value": (writes(2), writes(3)),
    "write to a copy": (writes(2), writes(2, lambda x, n: F.pad(x, (0, -n % 8)))),
}


@pytest.mark.parametrize("name", SAME)
def test_what_changes_nothing_at_those_sizes_is_seen_through(name):
    assert is_proved(*SAME[name])


@pytest.mark.parametrize("name", OTHER)
def test_sides_that_differ_are_not(name):
    assert not is_proved(*OTHER[name])


def test_attention_to_one_token_needs_no_side_of_its_own():
    def attends(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=x.shape[2] > 1)

    result = exported(module_of(attends), {"x": [1, 2, "n", 4]}, {"n": (1, 5, 9)})
    assert (result.export.evidence["variants"], result.export.warnings) == (1, ())


def near_duplicates(x):
    similarity = F.normalize(x, dim=1) @ F.normalize(x[0].flip(0), dim=0)
    return similarity.masked_fill(similarity > (0.9 if x.shape[0] > 50 else 0.95), -1)


def test_sides_that_no_probe_tells_apart_are_joined():
    result = exported(module_of(near_duplicates), {"x": ["n", 128]}, {"n": (2, 16, 200)})
    assert (result.export.evidence["variants"], result.export.warnings) == (2, ())
    row = np.ones(128, np.float32)
    row[:2] = -1
    result.assert_right_at(*({"x": np.tile(row, (n, 1))} for n in (50, 51)))


def doubles(x):
    return x * 2 if x.shape[0] > 9 else x * 4 * 0.5


def test_past_the_cap_a_short_cut_that_is_only_compared_gets_a_warning():
    result = exported(module_of(doubles), {"x": ["n", 3]}, {"n": (2, 4, 20)}, export={"max_variants": 1})
    (warning,) = result.export.warnings
    assert "where n > 9" in warning.message and "not proved" in warning.message
    assert warning.where.text.startswith("return x * 2 if") and "more than 1 variants" in warning.notes[0]
    result.assert_right_at({"n": 9}, {"n": 10})


def test_past_the_cap_sides_that_differ_on_large_values_are_refused():
    def limits(x):
        return x.clamp(max=200 if x.shape[0] > 9 else 100)

    with pytest.raises(ConversionError, match="more than 1 variants"):
        exported(module_of(limits), {"x": ["n", 3]}, {"n": (2, 4, 20)}, export={"max_variants": 1})
