"""Inverses, determinants and solves, by elimination."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ...lowering import Lowering
from . import matrix_operators as operators
from .matrices import common_batch, diagonal, first_failure, identity, is_vector, stacked, unstacked

aten = torch.ops.aten


def solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    batch = common_batch(a, b)
    return unstacked(operators.substitute(stacked(a, batch), stacked(b, batch), upper, unitriangular), batch, b.dtype)


def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    x = solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular)
    return x, a.expand(*x.shape[:-2], -1, -1).clone()


def _eliminate(a: Tensor) -> tuple[Tensor, Tensor]:
    batch = a.shape[:-2]
    packed, pivots = operators.eliminate(stacked(a, batch), torch.sym_min(*a.shape[-2:]))
    return unstacked(packed, batch, a.dtype), unstacked(pivots, batch, torch.int64)


def lu_factor_ex(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot:
        return NotImplemented
    packed, pivots = _eliminate(a)
    return packed, pivots.int() + 1, first_failure(diagonal(packed[..., : pivots.shape[-1]]) == 0)


def _permutation(packed: Tensor, pivots: Tensor) -> Tensor:
    """The P of A = P L U."""
    batch, rows = packed.shape[:-2], packed.shape[-2]
    exchanged = operators.exchange_rows(stacked(identity(packed, rows, rows), batch), stacked(pivots, batch, 1) - 1)
    return unstacked(exchanged, batch, packed.dtype).mT


def lu_unpack(
    packed: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    rank = torch.sym_min(*packed.shape[-2:])
    permutation = _permutation(packed, pivots) if unpack_pivots else packed.new_zeros(0)
    if not unpack_data:
        return permutation, packed.new_zeros(0), packed.new_zeros(0)
    lower = packed[..., :rank].tril(-1) + identity(packed, packed.shape[-2], rank)
    return permutation, lower, packed[..., :rank, :].triu()


def lu(a: Tensor, *, pivot: bool = True) -> Any:
    return lu_unpack(*lu_factor_ex(a)[:2]) if pivot else NotImplemented


def lu_solve(packed: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    if not left:
        return lu_solve(packed, pivots, b.mT, adjoint=not adjoint).mT
    if adjoint:
        y = solve_triangular(packed.mT, b, upper=False)
        return _permutation(packed, pivots) @ solve_triangular(packed.mT, y, upper=True, unitriangular=True)
    y = solve_triangular(packed, _permutation(packed, pivots).mT @ b, upper=False, unitriangular=True)
    return solve_triangular(packed, y, upper=True)


def solve_ex(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    vector = is_vector(b, a)
    if not left:
        x, info = solve_ex(a.mT, b.unsqueeze(-1) if vector else b.mT)
        return x.squeeze(-1) if vector else x.mT, info
    b = b.unsqueeze(-1) if vector else b
    batch, n = common_batch(a, b), a.shape[-1]
    # Eliminating [A | B] does the forward substitution on the way.
    packed, _ = operators.eliminate(torch.cat([stacked(a, batch), stacked(b, batch)], -1), n)
    x = unstacked(operators.substitute(packed[..., :n], packed[..., n:], True, False), batch, b.dtype)
    return x.squeeze(-1) if vector else x, lu_factor_ex(a)[2]


def inv_ex(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    return solve_ex(a, identity(a, *a.shape[-2:]))


def tensorinv(a: Tensor, ind: int = 2) -> Tensor:
    n = math.prod(a.shape[:ind])
    return inv_ex(a.reshape(n, n))[0].reshape(*a.shape[ind:], *a.shape[:ind])


def _signed_pivots(a: Tensor) -> Tensor:
    """Numbers whose product is the determinant."""
    packed, pivots = _eliminate(a)
    return torch.where(pivots == torch.arange(a.shape[-1]), diagonal(packed), -diagonal(packed))


def slogdet(a: Tensor) -> tuple[Tensor, Tensor]:
    pivots = _signed_pivots(a)
    return pivots.sign().prod(-1), pivots.abs().log().sum(-1)


def logdet(a: Tensor) -> Tensor:
    sign, logarithm = slogdet(a)
    return torch.where(sign < 0, torch.nan, logarithm)


def cholesky_ex(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    batch = a.shape[:-2]
    lower = unstacked(operators.cholesky(stacked(a.mT if upper else a, batch)), batch, a.dtype)
    return lower.mT if upper else lower, first_failure(~(diagonal(lower) > 0))


def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, b, upper=False), upper=True)


def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    return cholesky_solve(identity(factor, *factor.shape[-2:]), factor, upper)


def matrix_exp(a: Tensor) -> Tensor:
    """Scaling and squaring. Every squaring that a float32 norm can need is computed, and used where it is due."""
    squarings, terms = 24, 10
    halvings = a.abs().sum(-2, keepdim=True).amax(-1, keepdim=True).log2().ceil().clamp(0, squarings)
    scaled = a * torch.exp2(-halvings)
    result = unit = identity(a, *a.shape[-2:])
    for term in range(terms, 0, -1):
        result = unit + scaled @ result / term
    for done in range(squarings):
        result = torch.where(halvings > done, result @ result, result)
    return result


def _factor_checked(a: Tensor, *, pivot: bool = True) -> Any:
    return lu_factor_ex(a)[:2] if pivot else NotImplemented


SOLVES = Lowering(
    "linear-solves",
    """Inverses, determinants, solves, LU, Cholesky and the matrix exponential.

    ONNX has none of these but Det, and TensorRT has none. They become Gaussian elimination with partial pivoting (or
    Cholesky's steps) on the whole batch at once, in float32: written out up to 6×6, and a Loop with one step for each
    column beyond that or when the size is dynamic. An engine cannot raise, so a singular matrix gives inf or NaN.
    """,
    decompositions={
        aten.linalg_inv.default: lambda a: inv_ex(a)[0],
        aten.inverse.default: lambda a: inv_ex(a)[0],
        aten.linalg_inv_ex.default: inv_ex,
        aten.linalg_tensorinv.default: tensorinv,
        aten.linalg_solve.default: lambda a, b, *, left=True: solve_ex(a, b, left=left)[0],
        aten.linalg_solve_ex.default: solve_ex,
        aten.linalg_solve_triangular.default: solve_triangular,
        aten.triangular_solve.default: triangular_solve,
        aten.linalg_det.default: lambda a: _signed_pivots(a).prod(-1),
        aten.det.default: lambda a: _signed_pivots(a).prod(-1),
        aten.linalg_slogdet.default: slogdet,
        aten.slogdet.default: slogdet,
        aten.logdet.default: logdet,
        aten.linalg_lu.default: lu,
        aten.linalg_lu_factor.default: _factor_checked,
        aten.linalg_lu_factor_ex.default: lu_factor_ex,
        aten.linalg_lu_solve.default: lu_solve,
        aten.lu_unpack.default: lu_unpack,
        aten.linalg_cholesky.default: lambda a, *, upper=False: cholesky_ex(a, upper=upper)[0],
        aten.linalg_cholesky_ex.default: cholesky_ex,
        aten.cholesky_solve.default: cholesky_solve,
        aten.cholesky_inverse.default: cholesky_inverse,
        aten.linalg_matrix_exp.default: matrix_exp,
    },
    translations=operators.TRANSLATIONS,
)
