"""A decoder's attention tests its weights for NaN only where a mask can leave a query with no key."""

import math
import re

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attention

from pth2trt.pipeline.build import parse, serialized_engine
from pth2trt.pipeline.engine import trt
from pth2trt.pipeline.graph.provenance import all_nodes, source_of
from pth2trt.pipeline.precision.write import write_precision
from support.convert import convert, module_of

DIMS = {"past": (2, 6, 16), "new": (2, 4, 8)}
INPUTS = {
    "query": [2, 2, "new", 16],
    "key": [2, 2, "past+new", 16],
    "value": [2, 2, "past+new", 16],
    "keep": {"shape": [2, 1, 1, "past+new"], "dtype": "bool"},
}
TABLE = torch.ones(24, 24, dtype=torch.bool).tril()


def places(query, key):
    new, total = query.shape[2], key.shape[2]
    return torch.arange(total - new, total)[:, None], torch.arange(total)


def masks(query, key, value, keep):
    (row, column), new, total = places(query, key), query.shape[2], key.shape[2]
    hidden, first = torch.full((new, total), -math.inf), torch.ones(2, 1, 1, 1, dtype=torch.bool)
    sequences, batch = keep[:, 0, 0].cumsum(1), torch.arange(2).reshape(2, 1, 1, 1)
    return (
        attention(query, key, value),
        attention(query, key, value, (sequences[batch, row] == sequences[batch, column]) & (column <= row)),
        attention(query, key, value, column[None] >= 0),
        attention(query, key, value, column <= row),
        attention(query, key, value, (column <= row) & (column > row - 3)),
        attention(query, key, value, (row - column).abs() < 2),
        attention(query, key, value, keep | (column == row)),
        attention(query, key, value, torch.cat([first, keep[..., 1:]], -1) & ~(column > row)),
        attention(query, key, value, TABLE[total - new : total, :total]),
        attention(query, key, value, hidden.triu(1)),
        attention(query, key, value, keep & (column <= row)),  # can be empty
        attention(query, key, value, column < row - 2),  # can be empty
        attention(query, key, value, (column <= row) & (row < 23)),  # can be empty
        attention(query, key, value, sequences[batch, row] > sequences[batch, column]),  # can be empty
        attention(query, key, value, hidden.triu(0)),  # can be empty
    )


def left_padded(past, new):
    generator = np.random.default_rng(0)
    lengths = {"query": new, "key": past + new, "value": past + new}
    feed = {name: generator.standard_normal((2, 2, length, 16), np.float32) for name, length in lengths.items()}
    return feed | {"keep": np.arange(past + new) >= np.reshape([0, past + 1], (2, 1, 1, 1))}


def test_only_masks_that_can_empty_a_row_keep_the_test():
    result = convert(module_of(masks), INPUTS, DIMS, build=False)
    result.assert_right_at(left_padded(2, 2), left_padded(5, 3), left_padded(16, 8))
    lines = [source_of(node).text for node in all_nodes(result.fixed.graph) if node.op_type == "IsNaN"]
    assert len(lines) == 5 and all("can be empty" in line for line in lines)
    assert result.fired["needless-mask"] == 1


def causal(query, key, value, keep):
    row, column = places(query, key)
    return attention(query, key, value, column <= row)


def padded(query, key, value, keep):
    row, column = places(query, key)
    return attention(query, key, value, keep & (column <= row))


@pytest.mark.parametrize(("function", "tests"), [(causal, 0), (padded, 1)])
def test_attention_is_fused_in_fp16_with_the_test_or_without(function, tests, tmp_path):
    result = convert(module_of(function), INPUTS, DIMS, build=False)
    result.assert_right_at(left_padded(5, 3))
    assert result.ops["IsNaN"] == tests
    config, graph = result.config, tmp_path / "fp16.onnx"
    assert write_precision(result.fixed_path, graph, "fp16", config, result.references).check.status == "passed"
    parsed = parse(trt.load_backend(trt.RTX), graph)
    with trt.listening() as log:
        assert serialized_engine(parsed, config.profile, config.build, tmp_path)
    assert len(re.findall(r"Name: _gemm_mha\w+, LayerType", "\n".join(log.details))) == 1
