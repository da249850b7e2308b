import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from pth2trt.pipeline.errors import ConversionError
from support.convert import convert, exported

EXPERTS = 5
INPUTS, DIMS = {"x": ["tokens", 8]}, {"tokens": (1, 6, 24)}


class Mixture(nn.Module):
    def __init__(self, route):
        super().__init__()
        torch.manual_seed(0)
        self.router, self.route = nn.Linear(8, EXPERTS, bias=False), route
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(EXPERTS))

    def forward(self, x):
        share, choice = self.router(x).softmax(-1).topk(2, -1)
        return self.route(self.experts, x, share, choice, torch.zeros_like(x))


def hit_as_tensors(experts, x, share, choice, out):
    masks = functional.one_hot(choice, EXPERTS + 1).permute(2, 1, 0)
    for index in torch.greater(masks.sum((-1, -2)), 0).nonzero():
        index = index[0]
        if index == EXPERTS:
            continue
        slot, token = torch.where(masks[index])
        out.index_add_(0, token, experts[index](x[token]) * share[token, slot, None])
    return out


def unique_as_tensors(experts, x, share, choice, out):
    for index in torch.unique(choice[:, 0]):
        mine = choice[:, 0] == index
        out[mine] = experts[index.item()](x[mine])
    return out


def no_rows(experts, x, share, choice, out):
    for index, expert in enumerate(experts):
        token, slot = (choice == index).nonzero(as_tuple=True)
        if token.shape[0] == 0:
            continue
        out = out.index_add(0, token, expert(x[token]) * share[token, slot, None])
    return out


def has_length(experts, x, share, choice, out):
    for index, expert in enumerate(experts):
        token, slot = torch.where(choice == index)
        if len(token) > 0:
            out[token] += expert(x[token]) * share[token, slot, None]
    return out


def masked_product(experts, x, share, choice, out):
    for index, expert in enumerate(experts):
        mine = choice == index
        if mine.sum() > 0:
            out = out + expert(x) * (share * mine).sum(-1, keepdim=True)
    return out


def counted(experts, x, share, choice, out):
    counts = torch.bincount(choice.flatten(), minlength=EXPERTS).tolist()
    for index in range(EXPERTS):
        if counts[index] == 0:
            continue
        token, slot = torch.where(choice == index)
        out[token] += experts[index](x[token]) * share[token, slot, None]
    return out


def sorted_and_joined(experts, x, share, choice, out):
    counts = choice.new_zeros(choice.shape[0], EXPERTS).scatter_(1, choice, 1).sum(0).cpu().numpy()
    order = choice.view(-1).argsort()
    rows, parts, start = x[order // 2], [], 0
    for index, count in enumerate(counts):
        end = start + count
        if count == 0:
            continue
        parts.append(experts[index](rows[start:end]))
        start = end
    joined = torch.cat(parts)
    placed = torch.empty_like(joined)
    placed[order] = joined
    return (placed.view(*choice.shape, -1) * share[..., None]).sum(1)


def sorted_and_scattered(experts, x, share, choice, out):
    order = choice.view(-1).argsort()
    ends = choice.view(-1).bincount().cpu().numpy().cumsum(0)
    for index, end in enumerate(ends):
        start = 0 if index == 0 else ends[index - 1]
        if start == end:
            continue
        token = (order // 2)[start:end]
        result = experts[index](x[token])
        result.mul_(share.view(-1, 1)[order[start:end]])
        out.scatter_reduce_(0, token.view(-1, 1).repeat(1, 8), result, reduce="sum")
    return out


def _applied(expert, rows):
    if rows.numel() == 0:
        return rows
    return expert(rows)


def early_return(experts, x, share, choice, out):
    for index, expert in enumerate(experts):
        token, slot = torch.where(choice == index)
        out.index_add_(0, token, _applied(expert, x[token]) * share[token, slot, None])
    return out


@pytest.mark.parametrize(
    "route",
    [
        hit_as_tensors,
        unique_as_tensors,
        no_rows,
        has_length,
        masked_product,
        counted,
        sorted_and_joined,
        sorted_and_scattered,
        early_return,
    ],
)
def test_each_spelling_converts_with_no_branch(route):
    converted = convert(Mixture(route), INPUTS, DIMS)
    same_token = np.tile(np.linspace(-1, 1, 8, dtype=np.float32), (24, 1))
    converted.assert_right_at({"tokens": 1}, {"tokens": 24}, {"x": same_token}, {"x": -same_token})
    assert converted.export.evidence["variants"] == 1
    assert any("on no tokens" in warning.message for warning in converted.export.warnings)


def adds_to_every_token(experts, x, share, choice, out):
    for index, expert in enumerate(experts):
        if not (choice == index).any():
            continue
        out += expert.bias
    return out


def takes_a_mean(experts, x, share, choice, out):
    for index in choice.unique().tolist():
        out = out + experts[index](x[(choice == index).any(-1)]).mean(0)
    return out


def counts_the_busy(experts, x, share, choice, out):
    busy = 0
    for index, expert in enumerate(experts):
        if (mine := (choice == index).any(-1)).sum() > 0:
            out[mine] += expert(x[mine])
            busy += 1
    return out / busy


def has_a_least_load(experts, x, share, choice, out):
    for index, expert in enumerate(experts):
        if (mine := (choice == index).any(-1)).sum() < 2:
            continue
        out[mine] += expert(x[mine])
    return out


def takes_the_first_hit(experts, x, share, choice, out):
    return experts[choice.unique().tolist()[0]](x)


@pytest.mark.parametrize(
    ("route", "line"),
    [
        (adds_to_every_token, "if not (choice == index).any():"),
        (takes_a_mean, "for index in choice.unique().tolist():"),
        (counts_the_busy, ".sum() > 0:"),
        (has_a_least_load, ".sum() < 2:"),
        (takes_the_first_hit, "tolist()[0]"),
    ],
)
def test_a_skip_that_matters_is_refused_at_its_line(route, line):
    # With this many tokens, noise leaves no expert idle.
    with pytest.raises(ConversionError) as refusal:
        exported(Mixture(route), {"x": [400, 8]}, export={"exporter": "dynamo", "max_variants": 2})
    assert line in refusal.value.diagnostics[0].where.text


def test_a_few_skips_stay_branches():
    def two_experts(experts, x, share, choice, out):
        return no_rows(experts[:2], x, share, choice, out)

    converted = exported(Mixture(two_experts), INPUTS, DIMS)
    assert converted.export.evidence["variants"] == 4
    assert not any("on no tokens" in warning.message for warning in converted.export.warnings)
