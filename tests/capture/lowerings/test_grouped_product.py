"""The grouped matrix product, however the rows fall to the groups."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

from pth2trt.pipeline.errors import ConversionError
from support.convert import convert, exported
from support.lowered import Function

pytestmark = pytest.mark.skipif(not hasattr(functional, "grouped_mm"), reason="this PyTorch has no grouped product")
GROUPS = 3


def by_choice(rows, choice, weights):
    ends = (choice[:, None] <= torch.arange(GROUPS)).sum(0).int()
    return functional.grouped_mm(rows, weights, offs=ends)


def test_every_way_to_share_the_rows_gives_pytorchs_product():
    torch.manual_seed(0)
    inputs = {"rows": ["n", 8], "choice": {"shape": ["n"], "dtype": "int64", "range": [0, GROUPS - 1]}}
    result = convert(Function(by_choice, weights=torch.randn(GROUPS, 8, 4)), inputs, {"n": (1, 5, 13)})
    assert result.fired["grouped-product"] and "NonZero" not in result.ops
    rows = np.random.default_rng(0).standard_normal((13, 8), np.float32)
    shares = (counts for counts in itertools.product(range(14), repeat=GROUPS) if 1 <= sum(counts) <= 13)
    result.assert_right_at(*({"rows": rows[: sum(n)], "choice": np.repeat(np.arange(GROUPS), n)} for n in shares))


def test_groups_along_the_inner_axis_are_refused_at_their_line():
    def inner(x, weights):
        return functional.grouped_mm(x, weights, offs=torch.tensor([4, 8], dtype=torch.int32))

    with pytest.raises(ConversionError, match="groups are not rows") as refusal:
        exported(Function(inner, weights=torch.ones(8, 4)), {"x": [4, 8]}, export={"exporter": "dynamo"})
    assert "grouped_mm(x" in refusal.value.diagnostics[0].where.text


@pytest.mark.slow
@pytest.mark.parametrize("experts", ["grouped_mm", "eager", "batched_mm"])
def test_a_mixture_from_transformers_converts_in_each_of_its_implementations(experts):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "vocab_size": 50, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 6}
    config = transformers.MixtralConfig(**sizes, **heads, use_cache=False, initializer_range=0.2)
    network = transformers.AutoModel.from_config(config, experts_implementation=experts)
    model = Function(lambda ids, network: network(ids)[0], network=network).eval()
    ids = {"shape": [1, "length"], "dtype": "int64", "range": [0, 49]}
    convert(model, {"ids": ids}, {"length": (1, 9, 40)}).assert_right_at({"length": 33}, {"ids": np.full((1, 40), 7)})
