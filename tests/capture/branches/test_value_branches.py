"""Python that depends on a tensor's values."""

import numpy as np
import pytest
import torch
from torch import nn

from pth2trt.pipeline.checks.references import load_references
from pth2trt.pipeline.errors import ConversionError
from support.convert import convert, exported, module_of

ROWS, DIMS = {"x": ["n", 3]}, {"n": (1, 2, 4)}


def filled(value):
    return {"x": np.full((2, 3), value, np.float32)}


def test_a_rare_value_branch_is_exported_reached_and_built():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(3, 2)

        def forward(self, x):
            if x.max() > 1:
                x = x / 255
            return self.head(x)

    result = convert(Net(), ROWS, DIMS)
    result.assert_right_at(filled(200), filled(0.5))
    assert "stress" in {reference.origin for reference in load_references(result.references)}
    assert (result.ops["Where"], result.ops["If"], result.ops["Gemm"] + result.ops["MatMul"]) == (1, 0, 1)


def test_a_branch_on_an_item_inside_try_is_exported():
    def guarded(x):
        try:
            return x * 2 if x.sum().item() > 100 else x
        except Exception:
            return x

    exported(module_of(guarded), ROWS, DIMS).assert_right_at(filled(50), filled(1))


def test_nested_branches_on_values_and_sizes():
    def nested(x):
        if x.mean() > 0:
            return x.softmax(1) if x.shape[0] == 3 and x.min() > 2 else x + 1
        return x.flip(1)

    values = np.arange(9, dtype=np.float32).reshape(3, 3)
    convert(module_of(nested), ROWS, DIMS).assert_right_at({"x": values + 5}, {"x": values}, filled(5), {"x": -values})


def test_a_side_that_no_probe_reaches_gets_a_warning():
    def exact(x):
        return x * 2 if x[0, 0] == 0.123 else x

    result = exported(module_of(exact), ROWS, DIMS)
    result.assert_right_at(filled(0.123))
    assert "no probe reached the true side" in result.export.warnings[0].message


def test_a_check_of_the_input_needs_no_variant():
    def checks(x):
        if x.isnan().any():
            raise ValueError("NaN")
        assert (x < 5).all()
        return x.exp()

    result = exported(module_of(checks), ROWS, DIMS)
    assert result.export.evidence["variants"] == 1
    assert {w.where.text for w in result.export.warnings} == {"if x.isnan().any():", "assert (x < 5).all()"}


def test_a_loop_that_ends_on_a_value_is_refused_at_its_line():
    def halves(x):
        while x.abs().max() > 0.1:
            x = x / 2
        return x

    with pytest.raises(ConversionError) as caught:
        exported(module_of(halves), {"x": [3]}, export={"max_variants": 2})
    assert caught.value.diagnostics[0].where.text == "while x.abs().max() > 0.1:"


def test_numpy_in_forward_is_refused_at_its_line():
    def leaves_torch(x):
        return x + torch.from_numpy(np.sort(x.numpy()))

    with pytest.raises(ConversionError) as caught:
        exported(module_of(leaves_torch), ROWS, DIMS)
    assert "np.sort" in caught.value.diagnostics[0].where.text


def test_randomness_is_named_as_the_cause():
    def noisy(x):
        x = x * 2
        return x + torch.randn_like(x)

    with pytest.raises(ConversionError, match="other results for the same input") as caught:
        exported(module_of(noisy), {"x": [4]})
    assert "randn_like" in caught.value.diagnostics[0].where.text


def test_state_between_calls_is_refused_and_a_cache_is_not():
    class Net(nn.Module):
        def __init__(self, remembers):
            super().__init__()
            self.remembers, self.grid = remembers, None
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            if self.grid is None or self.grid.shape[0] != x.shape[0]:
                self.grid = torch.arange(x.shape[0])[:, None]
            if self.remembers:
                self.total += x.sum(0)
            return x + self.grid + self.total

    caching = Net(False)
    result = exported(caching, ROWS, DIMS)
    assert caching.grid is None
    result.assert_right_at({"n": 3})
    with pytest.raises(ConversionError, match="keeps state") as caught:
        exported(Net(True), ROWS, DIMS)
    assert "total" in caught.value.diagnostics[0].message


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: (x + y, x * 0), "'output_1' is constant"),
        (lambda x, y: (x + y, x[:0]), "'output_1' is empty"),
        (lambda x, y: (x + y, (x - 5).log()), "'output_1' has NaN"),
        (lambda x, y: x + y * 0, "values of input 'y'"),
    ],
)
def test_a_check_that_proves_little_says_so(function, message):
    (warning,) = exported(module_of(function), {"x": [4], "y": [4]}).export.warnings
    assert message in warning.message


def test_a_flag_in_a_buffer_is_a_constant():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("enabled", torch.tensor([1], dtype=torch.uint8))
            self.register_buffer("passes", torch.tensor(2))

        def forward(self, x):
            for _ in range(int(self.passes)):
                x = x.sin() if self.enabled[0] == 1 else x.cos()
            return x

    result = exported(Net(), ROWS, DIMS)
    assert (result.export.exporter, result.export.evidence["variants"], result.ops["Sin"]) == ("dynamo", 1, 2)


def test_a_branch_on_equal_tensors_is_never_frozen():
    def compares(x):
        return x + 5 if torch.equal(x, x.abs()) else x

    exported(module_of(compares), {"x": [2, 3]}).assert_right_at(filled(1), filled(-1))
    with pytest.raises(ConversionError, match="would freeze"):
        exported(module_of(compares), {"x": [2, 3]}, export={"exporter": "torchscript"})


def test_a_transformer_encoder_matches_inference_at_its_padded_positions():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.TransformerEncoder(
                nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1, nn.LayerNorm(4)
            )

        def forward(self, x, padding):
            return self.encoder(x, src_key_padding_mask=padding & (torch.arange(3) > 0))

    x = np.random.default_rng(0).random((2, 3, 4), np.float32)
    at_the_end, in_the_middle = (np.array([row, [0, 0, 0]], bool) for row in ([0, 0, 1], [0, 1, 0]))
    result = exported(Net().eval(), {"x": [2, 3, 4], "padding": {"shape": [2, 3], "dtype": "bool"}})
    result.assert_right_at({"x": x, "padding": at_the_end}, {"x": x, "padding": in_the_middle})
