import random

import pytest
import torch

from pth2trt.pipeline.capture.lowering import Unsupported
from support.lowered import assert_agrees, assert_close, lowered

aten = torch.ops.aten
SIZES = [1, 2, 3, 9]


def batch():
    return random.choice([(), (2,), (2, 1, 3)])


def well_conditioned(*shape):
    """With no large diagonal, so that pivoting matters."""
    u, _, vh = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    return (u * (1 + 2 * torch.rand(*shape[:-2], 1, min(shape[-2:])))) @ vh


def coin():
    return random.random() < 0.5


@pytest.mark.parametrize("n", SIZES)
def test_inverses_and_determinants(n):
    a = well_conditioned(*batch(), n, n)
    for operator in (aten.linalg_inv_ex, aten.linalg_det, aten.linalg_slogdet, aten.logdet):
        assert_agrees(operator.default, a)


def test_a_zero_on_the_diagonal_is_pivoted_away():
    assert_agrees(aten.linalg_inv.default, torch.tensor([[0.0, 1, 0], [1e-9, 0, 2], [3, 0, 0]], dtype=torch.float64))


def test_a_singular_matrix_has_determinant_zero_and_says_where():
    a = torch.tensor([[1.0, 2, 3], [2, 4, 6], [0, 0, 1]])
    assert_agrees(aten.linalg_slogdet.default, a)
    assert_agrees(aten.linalg_lu_factor_ex.default, a)


@pytest.mark.parametrize("n", SIZES)
def test_solves_broadcast_and_take_vectors(n):
    a = well_conditioned(2, n, n)
    assert_agrees(aten.linalg_solve.default, a, torch.randn(random.choice([(n,), (2, n)])))
    assert_agrees(aten.linalg_solve.default, a, torch.randn(3, 1, n, 4))
    assert_agrees(aten.linalg_solve.default, a, torch.randn(4, n), left=False)


@pytest.mark.parametrize("n", SIZES * 2)
def test_triangular_solves_read_one_triangle(n):
    a, left = torch.randn(*batch(), n, n) / 2 + 3 * torch.eye(n), coin()
    b = torch.randn(n, 4) if left else torch.randn(4, n)
    assert_agrees(aten.linalg_solve_triangular.default, a, b, upper=coin(), left=left, unitriangular=coin())


@pytest.mark.parametrize("shape", [(3, 3), (2, 4, 2), (2, 3, 5), (8, 8)])
def test_lu(shape):
    assert_agrees(aten.linalg_lu.default, torch.randn(shape))
    assert_agrees(aten.linalg_lu_factor_ex.default, torch.randn(shape))


def test_lu_without_pivoting_is_left_alone():
    assert lowered(aten.linalg_lu.default, torch.eye(2), pivot=False) is NotImplemented


@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize("adjoint", [True, False])
def test_lu_solve(left, adjoint):
    factors = torch.linalg.lu_factor(well_conditioned(2, 4, 4))
    assert_agrees(aten.linalg_lu_solve.default, *factors, torch.randn(3, 1, 4, 4), left=left, adjoint=adjoint)


@pytest.mark.parametrize("n", SIZES)
def test_cholesky(n):
    a, upper = well_conditioned(*batch(), n, n), coin()
    assert_agrees(aten.linalg_cholesky_ex.default, a @ a.mT, upper=upper)
    factor = torch.linalg.cholesky(a @ a.mT, upper=upper)
    assert_agrees(aten.cholesky_solve.default, torch.randn(n, 2), factor, upper)
    assert_agrees(aten.cholesky_inverse.default, factor, upper)


def test_cholesky_reports_the_first_minor_that_is_not_positive():
    assert lowered(aten.linalg_cholesky_ex.default, torch.diag(torch.tensor([1.0, -1, 1])))[1] == 2


@pytest.mark.parametrize("scale", [0, 0.01, 1, 50])
def test_matrix_exponential(scale):
    a = torch.randn(2, 4, 4) * scale
    assert_agrees(aten.linalg_matrix_exp.default, a - a.mT)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 5, 2), (2, 2, 4), (10, 8)])
def test_qr_has_lapacks_signs(shape):
    assert_agrees(aten.linalg_qr.default, torch.randn(shape), random.choice(["reduced", "complete", "r"]))
    packed, scales = torch.geqrf(torch.randn(shape))
    assert_agrees(aten.ormqr.default, packed, scales, torch.randn(*shape[:-1], shape[-2]), coin(), coin())


def hard_matrices(rows, columns):
    """Random, of rank one, graded, with equal singular values, huge, tiny and zero."""
    a = torch.randn(20, rows, columns)
    u, values, vh = torch.linalg.svd(a, full_matrices=False)
    graded = (u * torch.logspace(0, -6, values.shape[-1])) @ vh
    return torch.cat([a, a[:, :, :1] * a[:, :1], graded, u @ vh, a * 1e18, a * 1e-18, a * 0, torch.ones_like(a)])


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 3), (4, 4), (7, 3), (2, 5), (9, 9), (24, 24)])
def test_svd_is_a_factorisation_with_pytorchs_values(shape):
    a, full = hard_matrices(*shape), coin()
    u, values, vh = lowered(aten._linalg_svd.default, a, full)
    want = torch.linalg.svd(a, full)
    assert (u.shape, vh.shape) == (want.U.shape, want.Vh.shape)
    scale, rank = want.S[:, :1].clamp(min=1e-30), min(shape)
    assert_close(values / scale, want.S / scale, 2e-5)
    assert_close((u[..., :rank] * (values / scale)[:, None]) @ vh[:, :rank], a / scale[..., None], 5e-5)
    for basis in (u.mT, vh):
        assert_close(basis @ basis.mT, torch.eye(basis.shape[1]).expand(len(a), -1, -1), 5e-5)


@pytest.mark.parametrize("n", [1, 2, 3, 6, 16])
def test_eigh_diagonalises(n):
    a, triangle = hard_matrices(n, n)[:80], random.choice("LU")
    values, v = lowered(aten._linalg_eigh.default, a, triangle)
    want = torch.linalg.eigh(a, triangle)
    assert_close(values, want.eigenvalues)
    assert_close((v * values[:, None]) @ v.mT, (want.eigenvectors * want.eigenvalues[:, None]) @ want.eigenvectors.mT)


@pytest.mark.parametrize("shape", [(3, 3), (2, 6, 3), (2, 5)])
def test_pseudo_inverse_and_least_squares(shape):
    a = well_conditioned(*shape)
    assert_agrees(aten.linalg_pinv.atol_rtol_tensor, a)
    assert_agrees(aten.linalg_pinv.atol_rtol_tensor, a[..., :1] * a[..., :1, :], rtol=torch.tensor(1e-4))
    assert_agrees(torch.linalg.lstsq, a, torch.randn(*shape[:-1], 2))


@pytest.mark.parametrize("order", [2, -2])
def test_spectral_norm(order):
    assert_agrees(torch.linalg.norm, torch.randn(3, 2, 4), order, (2, 0), keepdim=True)
    assert_agrees(torch.linalg.matrix_norm, torch.randn(2, 3, 4), order)
    assert lowered(torch.linalg.norm, torch.ones(3, 3), order, 1) is NotImplemented


def test_tensor_inverse():
    assert_agrees(aten.linalg_tensorinv.default, well_conditioned(6, 6).reshape(2, 3, 6))


def test_a_large_svd_is_refused():
    with pytest.raises(Unsupported, match="300 columns"):
        lowered(aten._linalg_svd.default, torch.zeros(300, 300))
