"""`flex_attention` with its modifiers. PyTorch compiles for each size that it runs, so these are few."""

import functools

import pytest
import torch
from torch.nn.attention.flex_attention import and_masks, create_block_mask, flex_attention

from support.convert import exported, module_of
from support.lowered import Function
from support.torch_releases import not_on_pytorch_2_8

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:flex_attention", "ignore:return_lse"),
    not_on_pytorch_2_8("flex_attention"),
]


def test_a_mask_from_an_input_through_a_partial():
    attend = functools.partial(flex_attention, enable_gqa=True)

    def documents(x, ids):
        rule = and_masks(lambda b, h, i, j: i > j, lambda b, h, i, j: ids[b][i] == ids[b, j])
        mask = create_block_mask(rule, x.shape[0], None, x.shape[2], x.shape[2], device=x.device)
        return attend(x, x[:, :2], x[:, 2:], block_mask=mask)

    inputs = {"x": [2, 4, "n", 16], "ids": {"shape": [2, "n"], "dtype": "int64", "range": [0, 2]}}
    exported(module_of(documents), inputs, {"n": (2, 8, 20)}).assert_right_at({"n": 13})


def test_a_stored_mask_with_a_table_of_biases():
    def local(x, mask, bias):
        return flex_attention(x, x, x, lambda s, b, h, i, j: s.tanh() + bias[h, i - j + 7], mask, return_lse=True)

    mask = create_block_mask(lambda b, h, i, j: (i - j).abs() < 3, None, None, 8, 8, device="cpu")
    exported(Function(local, mask=mask, bias=torch.randn(4, 15)), {"x": [1, 4, 8, 16]}).assert_right_at({})
