import random

import numpy as np
import pytest
import torch
import torch.distributions as D
import torch.nn.functional as F
from torch import nn

from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from support.convert import convert, exported, module_of

ROWS, DIMS = {"x": {"shape": ["n", 4], "range": [0.05, 0.95]}}, {"n": (1, 3, 9)}
INPUT, ZERO = {"noise": "input"}, {"noise": "zero"}


def run(result, n=5, **arrays):
    """The feed, as tensors, and the graph's first output."""
    feed = random_feed(result.config.profile, {"n": n}, seed=7) | arrays
    outputs = GraphRunner(result.fixed_path or result.exported_path).run(feed)
    return [torch.tensor(array) for array in feed.values()], torch.tensor(next(iter(outputs.values())))


def noise_of(result):
    return [(spec.shape, spec.noise) for spec in result.export.added_inputs]


class Vae(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(4, 6), nn.Linear(3, 4)

    def forward(self, x, noise=None):
        mean, log_variance = self.encode(x).chunk(2, dim=1)
        deviation = (log_variance / 2).exp()
        return self.decode(mean + deviation * (torch.randn_like(deviation) if noise is None else noise))


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_vae_takes_its_noise_as_an_input(exporter):
    result = convert(Vae(), ROWS, DIMS, export=INPUT | {"exporter": exporter})
    assert noise_of(result) == [(("n", 3), "normal")]
    (x, noise), y = run(result)
    torch.testing.assert_close(y, result.module(x, noise))


def test_with_zero_a_vae_decodes_its_mean():
    result = convert(Vae(), ROWS, DIMS, export=ZERO)
    (x,), y = run(result)
    torch.testing.assert_close(y, result.module(x, 0))


def test_a_saved_program_takes_its_noise_as_an_input():
    vae = Vae()
    program = torch.export.export(vae, (torch.ones(3, 4),), dynamic_shapes=[{0: torch.export.Dim("n")}])
    (x, noise), y = run(exported(program, ROWS, DIMS, export=INPUT))
    torch.testing.assert_close(y, vae(x, noise))


def test_each_draw_of_a_line_has_an_input_in_the_shape_of_the_draw():
    def noisy(x):
        for _ in range(2):
            x = x * 2 + torch.rand(4)
        return torch.cat([x, torch.randn(2 * len(x) + 1, 4)])

    result = exported(module_of(noisy), ROWS, DIMS, export=INPUT)
    assert noise_of(result) == [((4,), "uniform"), ((4,), "uniform"), (("1+2*n", 4), "normal")]
    (x, first, second, rows), y = run(result)
    torch.testing.assert_close(y, torch.cat([x * 4 + first * 2 + second, rows]))


def test_many_draws_of_a_line_share_an_input_with_a_row_for_each():
    result = exported(module_of(lambda x: x + sum(i * torch.rand(4) for i in range(20))), ROWS, DIMS, export=INPUT)
    (x, rows), y = run(result)
    torch.testing.assert_close(y, x + torch.arange(20.0) @ rows)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_shape_from_the_data_takes_from_a_pool(exporter):
    def noisy(x):
        times = torch.arange((x * 3).ceil().sum().long()).float()[:, None].expand(-1, 2)
        return times + torch.randn_like(times)

    result = convert(module_of(noisy), ROWS, DIMS, export=INPUT | {"exporter": exporter})
    assert noise_of(result) == [((262147,), "normal")]
    (_, pool), y = run(result, x=np.full((5, 4), 0.5, np.float32))
    torch.testing.assert_close(y, torch.arange(40.0)[:, None] + pool[:80].view(40, 2))


def test_each_pass_of_a_loop_takes_new_noise():
    def walk(x):
        place = x[0]
        for step in x:
            place = 0.5 * place + step + torch.randn(4)
        return place

    result = convert(module_of(walk), ROWS, {"n": (1, 3, 50)}, export=INPUT)
    (x, pool), y = run(result, 30)
    weights = 0.5 ** torch.arange(29.0, -1, -1)
    assert result.ops["Loop"]
    torch.testing.assert_close(y, 0.5**30 * x[0] + weights @ (x + pool[:120].view(30, 4)))


def test_a_draw_at_one_size_alone_is_served_and_without_the_key_refused():
    def noisy(x):
        return x + torch.randn_like(x) if x.shape[0] == 77 else x * 2

    result = exported(module_of(noisy), ROWS, {"n": (1, 3, 200)}, export=INPUT)
    (x, noise), y = run(result, 77)
    torch.testing.assert_close(y, x + noise.flatten()[: x.numel()].view_as(x))
    with pytest.raises(ConversionError, match="noise: input") as caught:
        exported(module_of(noisy), ROWS, {"n": (1, 3, 200)})
    assert "randn_like" in caught.value.diagnostics[0].where.text


def test_a_draw_behind_a_test_of_values_is_served_and_without_the_key_refused():
    def noisy(x):
        return x + torch.randn_like(x) if x.sum() > 1e9 else x * 2

    (x, noise), y = run(exported(module_of(noisy), ROWS, DIMS, export=INPUT), x=np.eye(5, 4, dtype="f") * 1e9)
    torch.testing.assert_close(y, x + noise)
    with pytest.raises(ConversionError, match="noise: input") as caught:
        exported(module_of(noisy), ROWS, DIMS)
    assert "randn_like" in caught.value.diagnostics[0].where.text


SPELLINGS = {
    "in place": lambda x: x + x.new_empty(x.shape).normal_() * x.clone().uniform_(1, 2).bernoulli_(x),
    "legacy": lambda x: x + torch.FloatTensor(x.size()).normal_(),
    "dropout": lambda x: F.dropout(x, 0.2) + F.dropout2d(x[..., None, None], 0.5)[..., 0, 0],
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, dropout_p=0.2),
    "Normal": lambda x: D.Normal(x, x).rsample() + D.Normal(x, 1).sample(),
    "Categorical": lambda x: D.Categorical(logits=x).sample(),
    "Beta": lambda x: D.Beta(x, 2).sample(),
    "LogNormal": lambda x: D.LogNormal(x, 1).sample(),
    "multinomial": lambda x: torch.multinomial(x, 2),
    "gumbel_softmax": lambda x: F.gumbel_softmax(x, hard=True),
    "indices": lambda x: x[torch.randperm(x.shape[0])] + x[torch.randint(x.shape[0], (3,))].sum(0),
    "own generator": lambda x: x + torch.randn(x.shape, generator=torch.Generator().manual_seed(1)),
}


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["input", "zero"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_builds_with_no_random_operator(name, setting):
    result = convert(module_of(SPELLINGS[name]), ROWS, DIMS, export={"noise": setting})
    assert result.export.exporter == "dynamo"
    assert bool(noise_of(result)) == (setting == "input")
    assert not [op for op in result.ops if op.startswith(("Random", "Bernoulli", "Multinomial", "Dropout"))]


def test_without_the_key_the_draw_that_matters_is_named():
    def noisy(x):
        skip = torch.rand([]) < 0
        x = F.dropout(x, 0.5)
        return torch.where(skip, 0, x)

    with pytest.raises(ConversionError, match=r"(?s)other results for the same input.*noise: input") as caught:
        exported(module_of(noisy), ROWS, DIMS)
    assert "F.dropout" in caught.value.diagnostics[0].where.text


def test_a_draw_that_changes_no_result_needs_no_key():
    def layer_drop(x):
        chance, training = torch.rand([]), False
        return x if training and chance < 0.1 else x * 2

    exported(module_of(layer_drop), ROWS, DIMS).assert_right_at({"n": 4})
    (x, _), y = run(convert(module_of(layer_drop), ROWS, DIMS, export=INPUT))
    torch.testing.assert_close(y, x * 2)


@pytest.mark.parametrize(
    ("noisy", "cause"),
    [
        (lambda x: x + random.random(), "Python's `random`"),
        (lambda x: x + torch.tensor(np.random.rand(4)).float(), "NumPy"),
        (lambda x: x + torch.poisson(x), "Poisson"),
        (lambda x: x + F.rrelu(-x, training=True), "inside one of PyTorch's operators"),
    ],
)
def test_a_draw_that_cannot_be_served_is_refused_at_its_line(noisy, cause):
    with pytest.raises(ConversionError, match=cause) as caught:
        exported(module_of(noisy), ROWS, DIMS, export=INPUT)
    assert "lambda x: x + " in caught.value.diagnostics[0].where.text
