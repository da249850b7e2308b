"""Each function is held against PyTorch's own, eagerly: the exports are in test_modules.py."""

from pathlib import Path

import pytest
import torch
import torch.distributions as D
import torch.nn.functional as F

from pth2trt.pipeline.capture.diagnose.source_lines import SourceFinder
from pth2trt.pipeline.capture.noise.drawing import RefusedDraw, drawing

ROWS = 20_000
SOURCES = SourceFinder(Path())

HAVE_A_MEAN = {
    "randn": lambda x: torch.randn(len(x), 4),
    "rand": lambda x: torch.rand(size=x.shape),
    "randn_like": lambda x: torch.randn_like(x, dtype=torch.float64),
    "rand_like": lambda x: torch.rand_like(x.half()),
    "complex": lambda x: torch.randn(x.shape, dtype=torch.complex64).imag,
    "out": lambda x: (torch.rand(x.shape, out=x), x)[1],
    "normal": lambda x: torch.normal(x, x[0] + 1),
    "normal of numbers": lambda x: torch.normal(2.0, 3.0, x.shape),
    "normal_": lambda x: x.normal_(1, 2),
    "init.normal_": lambda x: torch.nn.init.normal_(x, std=0.5),
    "uniform_": lambda x: x.uniform_(-1, 3),
    "init.uniform_": lambda x: torch.nn.init.uniform_(x, 2, 3),
    "exponential_": lambda x: x.exponential_(2),
    "log_normal_": lambda x: x.log_normal_(0.2, 0.5),
    "geometric_": lambda x: x.geometric_(0.3),
    "bernoulli": torch.bernoulli,
    "bernoulli_": lambda x: x.bernoulli_(0.8),
    "dropout": lambda x: F.dropout(x, 0.3),
    "dropout in place": lambda x: (torch.dropout_(x, 0.3, True), x)[1],
    "dropout1d": lambda x: F.dropout1d(x[None], 0.3)[0],
    "dropout2d": lambda x: F.dropout2d(x.view(-1, 2, 2, 1), 0.3).view(-1, 4),
    "alpha_dropout": lambda x: F.alpha_dropout(x, 0.3, training=True),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[..., None]] * 3, dropout_p=0.3, is_causal=True)[..., 0],
    "Normal": lambda x: D.Normal(x, 2).rsample(),
    "Uniform": lambda x: D.Uniform(x, 2).sample(),
    "Laplace": lambda x: D.Laplace(x, 1).sample(),
    "LogNormal": lambda x: D.LogNormal(x, 0.5).sample(),
    "Gumbel": lambda x: D.Gumbel(x, 1).sample(),
    "HalfNormal": lambda x: D.HalfNormal(x).sample(),
    "MultivariateNormal": lambda x: D.MultivariateNormal(x, torch.eye(4) + 0.5).sample(),
    "Gamma": lambda x: D.Gamma(x * 4, 2).sample(),
    "Beta": lambda x: D.Beta(x, 2).sample(),
}
HAVE_NONE = {
    "cauchy_": lambda x: x.cauchy_(1, 2).atan(),
    "randint": lambda x: torch.randint(2, 7, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 5),
    "random_": lambda x: x.random_(-2, 3),
    "randperm": lambda x: torch.randperm(x.numel()).view(-1, 4) / x.numel(),
    "multinomial": lambda x: torch.multinomial(x, 3),
    "multinomial with replacement": lambda x: x.multinomial(6, replacement=True),
    "gumbel_softmax": lambda x: F.gumbel_softmax(x * 3, tau=0.5),
    "hard gumbel_softmax": lambda x: F.gumbel_softmax(x * 3, hard=True),
    "Categorical": lambda x: D.Categorical(logits=x * 3).sample()[:, None],
}


def chances():
    return torch.tensor([0.1, 0.3, 0.6, 0.9]).repeat(ROWS, 1)


@pytest.mark.parametrize("name", HAVE_A_MEAN | HAVE_NONE)
def test_standard_noise_gives_the_functions_own_distribution(name):
    draw, generator = (HAVE_A_MEAN | HAVE_NONE)[name], torch.Generator().manual_seed(1)
    torch.manual_seed(0)
    want, untouched = draw(chances()), torch.get_rng_state()

    def take(site, shape):
        return (torch.randn if site[1] == "normal" else torch.rand)(shape, generator=generator)

    with drawing(take, SOURCES):
        got = draw(chances())
    assert torch.equal(torch.get_rng_state(), untouched)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    got, want = got.double(), want.double()
    torch.testing.assert_close(got.mean(0), want.mean(0), atol=0.05 * want.std(0).max(), rtol=0)
    torch.testing.assert_close(got.T.cov(), want.T.cov(), atol=0.08 * want.var(0).max(), rtol=0)


@pytest.mark.parametrize("name", HAVE_A_MEAN)
def test_zero_gives_the_mean(name):
    torch.manual_seed(0)
    drawn = HAVE_A_MEAN[name](chances()).double()
    with drawing(None, SOURCES):
        mean = HAVE_A_MEAN[name](chances()).double()
    torch.testing.assert_close(mean, drawn.mean(0).expand_as(mean), atol=0.03 * drawn.std(0).max(), rtol=0)


def test_with_zero_the_likeliest_classes_are_chosen():
    with drawing(None, SOURCES):
        assert torch.multinomial(chances()[0], 2).tolist() == [3, 2]
        assert D.Categorical(chances()[0]).sample([2]).tolist() == [3, 3]
        assert F.gumbel_softmax(chances()[0], hard=True).tolist() == [0, 0, 0, 1]


def test_a_poisson_draw_has_a_mean_and_takes_no_input():
    with drawing(None, SOURCES):
        assert torch.equal(torch.poisson(chances()), chances())
    with pytest.raises(RefusedDraw, match="Poisson"), drawing(lambda site, shape: torch.zeros(shape), SOURCES):
        torch.poisson(chances())
