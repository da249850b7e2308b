"""Attention gives what PyTorch gives where a query has no key left."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attention

from pth2trt.pipeline.errors import ConversionError
from support.convert import convert, exported, module_of

INPUTS = {"x": ["batch", "length", 64], "keep": {"shape": ["batch", "length"], "dtype": "bool"}}
DIMS = {"batch": (1, 2, 3), "length": (2, 4, 8)}
EXPORTERS = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
LEFT_EMPTY_RIGHT = {
    "x": np.random.default_rng(0).standard_normal((3, 4, 64), np.float32),
    "keep": np.array([[0, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 0]], bool),
}


def past(x):
    places = torch.arange(x.shape[1])
    return places[:, None] >= places


def spellings(x, keep):
    heads = x.reshape(x.shape[0], x.shape[1], 4, 16).transpose(1, 2)
    keys, mask = heads[:, :2], keep[:, None, None] & past(x)
    lowest = torch.finfo(torch.float32).min
    return (
        attention(heads, heads, heads, mask),
        attention(heads, heads, heads, torch.where(mask, 0.0, -math.inf)),
        attention(heads, heads, heads, torch.where(mask, 0.0, lowest)),
        attention(heads, heads, heads, torch.where(mask, heads[..., :1], -math.inf), scale=-0.5),
        attention(heads, keys, keys, keep[:, None, None], enable_gqa=True),
        attention(heads[:, :, 1:], keys, keys, is_causal=True, enable_gqa=True),
        attention(x, x, x, keep[:, None]),
    )


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(64, 4)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 8), 1, enable_nested_tensor=False)

    def forward(self, x, keep):
        rows = x.transpose(0, 1)
        attended = self.attention(rows, rows, rows, ~keep, need_weights=False)[0]
        return attended, self.encoder(rows, ~past(x), ~keep, is_causal=False)


@EXPORTERS
def test_every_spelling_of_a_mask(exporter):
    convert(module_of(spellings), INPUTS, DIMS, export={"exporter": exporter}).assert_right_at(LEFT_EMPTY_RIGHT)


@EXPORTERS
def test_the_stock_layers(exporter):
    static = {"x": [3, 4, 64], "keep": {"shape": [3, 4], "dtype": "bool"}}
    exported(Layers().eval(), static, export={"exporter": exporter}).assert_right_at(LEFT_EMPTY_RIGHT)


def test_dropout_that_stays_on_is_refused():
    with pytest.raises(ConversionError, match="random"):
        exported(module_of(lambda x: attention(x, x, x, dropout_p=0.5)), {"x": [1, 2, 4, 8]})
