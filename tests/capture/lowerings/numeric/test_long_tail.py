import math
import random

import pytest
import torch
from torch.nn import functional

from support.lowered import REPLACEMENTS, assert_agrees, lowered

aten, prims = torch.ops.aten, torch.ops.prims
EDGES = torch.tensor([0.0, 1, -1, 2, -3, math.nan])
WIDE = torch.cat([torch.linspace(-9, 9, 301) + 0.013, torch.logspace(-6, 6, 100), EDGES])
UNIT = torch.cat([torch.linspace(-1, 1, 401), torch.logspace(-30, 0, 200), 1 - torch.logspace(-7, -1, 50), EDGES])


def assert_precise(operator, *args, floor=0.0):
    """Against float64, and relative to each value, so that the tails count."""
    want = operator(*(x.double() if torch.is_tensor(x) else x for x in args)).float()
    torch.testing.assert_close(lowered(operator, *args), want, rtol=5e-5, atol=floor + 1e-36, equal_nan=True)


@pytest.mark.parametrize("name", ["erfc", "special_erfcx", "special_log_ndtr", "special_i0e", "special_i1e"])
def test_special_functions_keep_their_tails(name):
    assert_precise(getattr(aten, name).default, WIDE)


@pytest.mark.parametrize("name", ["i0", "special_i1", "lgamma", "digamma", "special_spherical_bessel_j0"])
def test_special_functions(name):
    assert_precise(getattr(aten, name).default, WIDE[~(WIDE > 80)], floor=1e-5)


@pytest.mark.parametrize("name", ["erfinv", "special_ndtri"])
def test_inverse_error_functions(name):
    assert_precise(getattr(aten, name).default, UNIT, floor=1e-7)


@pytest.mark.parametrize("n", [1, 2, 3, 5])
def test_polygamma(n):
    assert_precise(aten.polygamma.default, n, WIDE[:360], floor=1e-3)


def test_zeta():
    s, q = torch.tensor([0.5, 1, 1.1, 2, 3, 4.5, 9])[:, None], torch.tensor([-2.3, -1, 0, 0.01, 0.7, 5, 300])
    torch.testing.assert_close(
        lowered(prims.zeta.default, s, q), torch.special.zeta(s, q), equal_nan=True, rtol=1e-4, atol=0
    )


POLYNOMIALS = [key for key in REPLACEMENTS if "polynomial" in str(key) and str(key).endswith(".default")]


@pytest.mark.parametrize("operator", POLYNOMIALS, ids=str)
def test_polynomials(operator):
    x = torch.rand(3, 10) * 2.4 - 1.2
    assert_agrees(operator, x, torch.arange(-2, 8) + 0.3)
    assert_agrees(operator.overloadpacket.n_scalar, x, random.randint(0, 4))


@pytest.mark.parametrize("operator", [aten.atan2.default, aten.hypot.default, aten.copysign.Tensor], ids=str)
def test_binary_functions_on_the_axes_and_at_infinity(operator):
    values = torch.tensor([0.0, 1, -1, 0.3, -7, 1e30, math.inf, -math.inf])
    torch.testing.assert_close(lowered(operator, values[:, None], values), operator(values[:, None], values))


def test_fmax_and_fmin_ignore_nan():
    for operator in (aten.fmax.default, aten.fmin.default):
        assert_agrees(operator, EDGES[:, None], EDGES)
        assert_agrees(operator, torch.arange(6), EDGES)


def test_logit_with_bounds_that_cross():
    assert_agrees(aten.logit.default, torch.rand(40), 0.6)
    assert lowered(aten.logit.default, torch.rand(40), 1e-6) is NotImplemented


def test_frexp_next_to_powers_of_two():
    powers = 2.0 ** torch.arange(-120, 127, 7)
    assert_agrees(aten.frexp.Tensor, torch.cat([powers, -powers.nextafter(torch.zeros(())), WIDE[:-1]]))


@pytest.mark.parametrize("offset", [-2, 0, 1])
def test_diagonal_scatter(offset):
    x, axes = torch.randn(3, 4, 5), random.sample(range(3), 2)
    assert_agrees(aten.diagonal_scatter.default, x, torch.randn_like(x.diagonal(offset, *axes)), offset, *axes)


@pytest.mark.parametrize("batch", [(), (3,), (2, 1, 3)])
def test_attention_of_any_rank(batch):
    q, k, v = torch.randn(*batch, 4, 8), torch.randn(*batch, 5, 8), torch.randn(*batch, 5, 2)
    assert_agrees(aten.scaled_dot_product_attention.default, q, k, v, torch.randn(4, 5), scale=0.3)
    assert_agrees(aten.scaled_dot_product_attention.default, q, k, v, None, 0.0, True)


def test_attention_on_four_axes_is_left_alone():
    x = torch.ones(1, 2, 3, 4)
    assert lowered(aten.scaled_dot_product_attention.default, x, x, x) is NotImplemented


@pytest.mark.parametrize("case", range(16))
def test_cross_entropy(case):
    x = torch.randn(random.choice([(5,), (6, 5), (2, 5, 3, 4)]))
    axis, soft = min(x.dim() - 1, 1), case % 2
    target = torch.randn_like(x).softmax(axis) if soft else torch.randn_like(x).argmax(axis)
    weight, ignored = random.choice([None, torch.rand(5)]), -100 if soft else 2
    assert_agrees(aten.cross_entropy_loss.default, x, target, weight, case % 3, ignored, random.choice([0.0, 0.2]))


@pytest.mark.parametrize("var", [0.5, torch.linspace(0, 1, 3), torch.ones(3, 1), torch.ones(3, 4)])
def test_gaussian_nll_loss(var):
    reduction = random.choice(["none", "mean", "sum"])
    assert_agrees(functional.gaussian_nll_loss, torch.randn(3, 4), torch.randn(3, 4), var, True, reduction=reduction)


@pytest.mark.parametrize("shape", [(7,), (1, 7), (3, 7)])
def test_covariance(shape):
    x = torch.randn(shape)
    assert_agrees(torch.corrcoef, x)
    assert_agrees(torch.cov, x, correction=2, fweights=torch.randint(1, 4, (7,)))
    assert_agrees(torch.cov, x, fweights=torch.randint(1, 4, (7,)), aweights=torch.rand(7))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("in_a_row", [False, True])
def test_ctc_loss(reduction, in_a_row):
    scores, targets = torch.randn(9, 4, 4).log_softmax(-1), torch.randint(0, 3, (4, 5))
    steps, counts = torch.tensor([9, 7, 2, 9]), torch.tensor([5, 2, 4, 0])  # The third cannot be aligned.
    targets = targets[torch.arange(5) < counts[:, None]] if in_a_row else targets
    assert_agrees(functional.ctc_loss, scores, targets, steps, counts, 3, reduction, reduction != "none")
