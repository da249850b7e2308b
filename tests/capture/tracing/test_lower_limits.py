"""`max(size, 0)` is dropped where it is proved idle, which keeps the sizes of a deep network short."""

import math

import torch.nn.functional as F

from support.convert import exported, module_of


def halved_with_same_padding(x):
    for _ in range(4):
        lacking = max((math.ceil(x.shape[-1] / 2) - 1) * 2 + 3 - x.shape[-1], 0)
        x = F.avg_pool1d(F.pad(x, (lacking // 2, lacking - lacking // 2)), 3, 2)
    return x


def test_same_padding_leaves_no_max():
    result = exported(module_of(halved_with_same_padding), {"x": [1, 2, "n"]}, {"n": (33, 64, 99)})
    assert not result.ops["Max"]
    result.assert_right_at({"n": 33}, {"n": 47}, {"n": 96})


def test_a_max_that_acts_at_some_size_stays():
    padded = module_of(lambda x: F.pad(x, (0, max(0, 98 - x.shape[-1]))))
    exported(padded, {"x": [1, 2, "n"]}, {"n": (33, 64, 99)}).assert_right_at({"n": 33}, {"n": 98}, {"n": 99})
