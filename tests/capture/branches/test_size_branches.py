"""Python that depends on sizes: found wherever it is, then mended or refused at its line."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pth2trt.pipeline.errors import ConversionError
from support.convert import convert, exported, module_of

ROWS = {"x": ["n", 3]}


def refusal(function, inputs, dims=None, **sections):
    with pytest.raises(ConversionError) as caught:
        exported(function if isinstance(function, nn.Module) else module_of(function), inputs, dims, **sections)
    return caught.value.diagnostics


def test_guards_that_hold_everywhere_are_a_proof():
    evidence = exported(module_of(torch.relu), ROWS, {"n": (2, 4, 2001)}).export.evidence
    assert (evidence["kind"], evidence["declared_sizes"]) == ("proved", 2000)


def test_a_branch_at_one_size_in_two_thousand_is_joined_and_builds():
    def rare(x):
        return x.cos() if x.shape[0] == 1337 else x.sin()

    result = convert(module_of(rare), ROWS, {"n": (1, 8, 2000)})
    assert result.export.evidence["variants"] == 2
    assert {"n": 1337} in result.export.evidence["compared_sizes"]
    result.assert_right_at({"n": 1336}, {"n": 1337}, {"n": 1338})


def test_a_rare_branch_inside_the_other_side_is_found():
    def nested(x):
        h, w = x.shape
        if h > 90 and w == 77:
            return x * 2
        return x * 3

    exported(module_of(nested), {"x": ["h", "w"]}, {"h": (2, 8, 99), "w": (2, 9, 500)}).assert_right_at(
        {"h": 95, "w": 77}, {"h": 95, "w": 78}, {"h": 90, "w": 77}
    )


def test_a_branch_that_probe_values_cannot_tell_apart_is_still_joined():
    def clamps(x):
        return x.clamp(-5, 5) if x.shape[0] == 7 else x + 0

    exported(module_of(clamps), ROWS, {"n": (1, 2, 40)}).assert_right_at({"x": np.full((7, 3), 9, np.float32)})


def test_a_branch_on_a_size_read_as_a_number_is_found():
    def reads(x):
        return x + 1 if int(x.shape[0]) == 777 else x * float(len(x))

    exported(module_of(reads), ROWS, {"n": (1, 8, 900)}).assert_right_at({"n": 777}, {"n": 776}, {"n": 1})


def test_a_short_cut_needs_no_variant():
    def pads(x):
        if x.shape[1] % 4:
            x = F.pad(x, (0, -x.shape[1] % 4))
        return x.unflatten(1, (-1, 4)).sum(2)

    result = exported(module_of(pads), {"x": [2, "n"]}, {"n": (4, 16, 40)})
    assert "If" not in result.ops
    assert result.export.evidence["violated_guards"][0]["probed_at"]
    result.assert_right_at({"n": 20}, {"n": 21})


def test_what_follows_a_branch_is_not_duplicated():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.tail = nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 2))

        def forward(self, x):
            return self.tail(self.first(x) if x.shape[0] > 9 else x.flip(1))

    result = convert(Net(), ROWS, {"n": (1, 4, 20)})
    assert (result.ops["Relu"], result.ops["If"]) == (1, 0)
    result.assert_right_at({"n": 9}, {"n": 10})


def test_float64_size_arithmetic_gives_pythons_integers_at_every_size():
    def crops(x):
        n = x.shape[0]
        return x[: int(n * (49 / n)) - 40], x[: int(n * 0.7)], x[: -(-n // 3)], x[: round(math.sqrt(n))]

    convert(module_of(crops), ROWS, {"n": (10, 20, 400)}).assert_right_at(*({"n": n} for n in range(10, 401)))


def test_isinstance_of_a_size_is_mended():
    def asks(x):
        return x * 2 if isinstance(x.shape[0], int) else x

    assert exported(module_of(asks), ROWS, {"n": (1, 4, 9)}).export.exporter == "dynamo"


def test_derived_sizes_are_reasoned_about():
    def joins(past, mask):
        return (mask[past.shape[0] :] * 2 if mask.shape[0] == 41 else mask[past.shape[0] :]) + past.sum()

    result = exported(module_of(joins), {"past": ["p"], "mask": ["p+q"]}, {"p": (2, 4, 40), "q": (2, 3, 9)})
    result.assert_right_at({"p": 36, "q": 5}, {"p": 36, "q": 6})


def test_every_line_that_freezes_a_size_is_refused_in_one_run():
    def lists(x):
        rows = x * len([0] * x.shape[0])
        columns = x * len([0] * x.shape[1])
        return rows, columns

    first, second = refusal(lists, {"x": ["h", "w"]}, {"h": (2, 3, 50), "w": (2, 4, 50)})
    assert (first.where.file, first.where.text) == (
        "capture/branches/test_size_branches.py",
        "rows = x * len([0] * x.shape[0])",
    )
    assert second.where.line == first.where.line + 1
    assert "h == 3" in first.message
    assert "48 of 49 declared sizes" in first.notes[0]


def test_the_number_of_variants_is_capped():
    def steps(x):
        return x * (1 if x.shape[0] < 5 else 2 if x.shape[0] < 10 else 3)

    (diagnostic,) = refusal(steps, ROWS, {"n": (1, 3, 20)}, export={"max_variants": 2})
    assert diagnostic.where.text.startswith("return x * (1 if")
    assert "`n: {min: 1, opt: 3, max: 4}`" in diagnostic.help


def test_a_size_frozen_with_no_guard_is_traced_to_its_module_and_line():
    class Scale(nn.Module):
        def forward(self, x):
            x = x.exp()
            x = x * len(f"{x.shape[0]}")
            return x + 1

    (diagnostic,) = refusal(nn.Sequential(nn.Tanh(), Scale(), nn.ReLU()), ROWS, {"n": (1, 4, 30)})
    assert (diagnostic.where.text, diagnostic.where.module) == ('x = x * len(f"{x.shape[0]}")', "1")


def test_a_rank_that_changes_with_the_size_is_refused():
    def squeezes(x):
        return x.squeeze()

    for exporter in ("dynamo", "torchscript"):
        (diagnostic,) = refusal(squeezes, ROWS, {"n": (1, 4, 9)}, export={"exporter": exporter})
        assert diagnostic.where.text == "return x.squeeze()"


@pytest.mark.parametrize("explicit", [True, False])
def test_sizes_at_which_the_model_raises_are_reported_with_a_step(explicit):
    def needs_multiples(x):
        if explicit and x.shape[1] % 8:
            raise ValueError("not a multiple of 8")
        return x.view(2, x.shape[1] // 8, 8).sum(2)

    result = exported(module_of(needs_multiples), {"x": [2, "n"]}, {"n": (8, 16, 64)})
    (warning,) = result.export.warnings
    assert "`n: {min: 8, opt: 16, max: 64, step: 8}`" in warning.help
    assert result.export.evidence["sizes_where_the_model_raises"]


def test_a_dynamic_dimension_that_only_takes_one_size_is_refused():
    table = torch.ones(4, 3)
    (diagnostic,) = refusal(lambda x: x + table, ROWS, {"n": (2, 4, 9)})
    assert "runs only at n=4" in diagnostic.message


def test_the_torchscript_tracer_may_not_freeze_a_branch():
    def rare(x):
        assert x.shape[1] == 3
        if x.shape[0] == 1337:
            return x.cos()
        return x.sin()

    (diagnostic,) = refusal(rare, ROWS, {"n": (1, 8, 2000)}, export={"exporter": "torchscript"})
    assert diagnostic.where.text == "if x.shape[0] == 1337:"


def test_sizes_past_the_budget_are_checked_by_shape_alone():
    dims = {"n": (1, 2, 64), "s": (8, 16, 1024)}
    result = exported(nn.Conv2d(3, 8, 3, 2), {"x": ["n", 3, "s", "s"]}, dims, verify={"reference_megabytes": 8})
    assert {"n": 64, "s": 1024} in result.export.evidence["shape_only_sizes"]
    assert {"n": 64, "s": 8} in result.export.evidence["compared_sizes"]
    assert "by shape alone at n=64, s=1024" in result.export.check.summary
    assert result.references.stat().st_size < 8 << 20


def test_sides_that_cannot_be_shaped_at_each_others_sizes_are_gated():
    def pairs(x):
        if x.shape[1] % 2:
            return x * 2, x > 0
        return x.view(2, -1, 2).amax(2), x < 0

    result = convert(module_of(pairs), {"x": [2, "n"]}, {"n": (3, 12, 40)})
    result.assert_right_at(*({"n": n} for n in range(3, 41)))


def test_a_size_tested_as_a_string_is_probed_at_the_numbers_in_the_source():
    def spelled(x):
        return x * 2 if f"{x.shape[0]}" == "1234" else x + 1

    (diagnostic,) = refusal(spelled, ROWS, {"n": (1000, 1001, 1300)})
    assert "n=1234" in diagnostic.message


def test_a_size_in_a_message_takes_nothing_from_the_evidence():
    def asserts(x):
        torch._assert(x.shape[1] == 3, f"got {x.shape[0]} rows of another width")
        return x.relu()

    assert exported(module_of(asserts), ROWS, {"n": (2, 4, 9)}).export.evidence["kind"] == "proved"


def test_a_batch_of_one_or_two_stays_one_graph():
    result = exported(module_of(lambda x: x.view(x.shape[0], -1).relu()), {"x": ["n", 3, 2]}, {"n": (1, 1, 2)})
    assert result.export.evidence["variants"] == 1


def test_one_variant_serves_several_rare_sizes():
    def listed(x):
        return x * 2 if x.shape[0] in (17, 55) else x[:1]

    result = exported(module_of(listed), ROWS, {"n": (2, 3, 90)})
    assert result.export.evidence["variants"] == 2
    result.assert_right_at({"n": 17}, {"n": 55}, {"n": 56})


def test_sides_that_differ_only_on_large_values_are_both_kept():
    def limits(x):
        return x.clamp(max=200 if x.shape[0] == 7 else 100)

    result = exported(module_of(limits), ROWS, {"n": (1, 2, 40)})
    result.assert_right_at(*({"x": np.full((n, 3), 150, np.float32)} for n in (6, 7)))
