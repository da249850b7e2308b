"""QR, SVD and symmetric eigenproblems, and what PyTorch builds on them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ... import torch_compat
from ...lowering import Lowering, Unsupported
from . import matrix_operators as operators
from .matrices import common_batch, diagonal, identity, is_vector, stacked, unstacked

aten = torch.ops.aten
LARGEST_JACOBI = 256
"""A sweep takes as many steps, one after another, as the matrix has columns."""


def geqrf(a: Tensor) -> tuple[Tensor, Tensor]:
    batch = a.shape[:-2]
    packed, scales = operators.householder(stacked(a, batch), torch.sym_min(*a.shape[-2:]))
    return unstacked(packed, batch, a.dtype), unstacked(scales, batch, a.dtype)


def ormqr(packed: Tensor, scales: Tensor, x: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    if not left:
        return ormqr(packed, scales, x.mT, transpose=not transpose).mT
    batch = common_batch(packed, x)
    product = operators.reflect(stacked(packed, batch), stacked(scales, batch, 1), stacked(x, batch), transpose)
    return unstacked(product, batch, x.dtype)


def householder_product(packed: Tensor, scales: Tensor) -> Tensor:
    return ormqr(packed, scales, identity(packed, *packed.shape[-2:]))


def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    packed, scales = geqrf(a)
    width = a.shape[-2] if mode == "complete" else scales.shape[-1]
    q = a.new_zeros(0) if mode == "r" else ormqr(packed, scales, identity(a, a.shape[-2], width))
    return q, packed[..., :width, :].triu()


def _check_columns(columns: Any) -> None:
    if not isinstance(columns, int):
        raise Unsupported(
            "Jacobi sweeps need the shorter side of the matrix to be static",
            "give that dimension one size in the config; the batch may stay dynamic",
        )
    if columns > LARGEST_JACOBI:
        raise Unsupported(
            f"Jacobi sweeps over {columns} columns would take too many steps (the limit is {LARGEST_JACOBI} columns)",
            "return the matrix from the model and decompose it outside the engine",
        )


def _peak(a: Tensor) -> Tensor:
    """What to divide by so that fourth powers neither overflow nor vanish."""
    return a.abs().amax((-2, -1), keepdim=True).clamp(min=torch.finfo(torch.float32).tiny)


def _orthogonalise(a: Tensor) -> tuple[Tensor, Tensor]:
    """A V, whose columns are orthogonal, and the rotation V, for a square A."""
    n, batch = a.shape[-1], a.shape[:-2]
    both = unstacked(operators.jacobi(stacked(torch.cat([a, identity(a, n, n)], -2), batch), n), batch, a.dtype)
    return both[..., :n, :], both[..., n:, :]


def _descending(keys: Tensor, *matrices: Tensor) -> tuple[Tensor, ...]:
    """The keys in order, then the matrices with their columns in that order."""
    ordered, order = keys.topk(keys.shape[-1])
    return ordered, *(matrix.gather(-1, order.unsqueeze(-2).expand_as(matrix)) for matrix in matrices)


def _tall_svd(a: Tensor, full: bool) -> tuple[Tensor, Tensor, Tensor]:
    rows, n = a.shape[-2:]
    _check_columns(n)
    peak = _peak(a)
    a = a / peak
    square = a if isinstance(rows, int) and rows == n else qr(a, "r")[1]
    turned, v = _orthogonalise(square)
    values, v = _descending(turned.square().sum(-2).sqrt(), v)
    # Dividing A V by the singular values would fail where they are zero, as for points on a plane. QR does not.
    packed, scales = geqrf(a @ v)
    width = rows if full else n
    signs = torch.nn.functional.pad(torch.where(diagonal(packed) < 0, -1.0, 1.0), (0, width - n), value=1.0)
    u = ormqr(packed, scales, identity(a, rows, width)) * signs.unsqueeze(-2)
    return u, values * peak.squeeze(-1), v.mT


def svd(a: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: Any = None) -> tuple[Tensor, ...]:
    if a.shape[-2] >= a.shape[-1]:
        u, values, vh = _tall_svd(a.float(), full_matrices)
    else:
        v, values, uh = _tall_svd(a.mT.float(), full_matrices)
        u, vh = uh.mT, v.mT
    if not compute_uv:
        u, vh = a.new_zeros(0), a.new_zeros(0)
    return u.to(a.dtype), values.to(a.dtype), vh.to(a.dtype)


def eigh(a: Tensor, triangle: str = "L", compute_v: bool = True) -> tuple[Tensor, Tensor]:
    _check_columns(a.shape[-1])
    lower = (a if triangle.upper() == "L" else a.mT).float().tril()
    symmetric = lower + lower.tril(-1).mT
    scaled = symmetric / _peak(symmetric)
    # With no eigenvalue below zero, the singular vectors are the eigenvectors.
    shift = scaled.abs().sum(-1, keepdim=True).amax(-2, keepdim=True)
    _, v = _orthogonalise(scaled + shift * identity(scaled, *a.shape[-2:]))
    negated, v = _descending(-(v * (symmetric @ v)).sum(-2), v)
    return -negated.to(a.dtype), v.to(a.dtype) if compute_v else a.new_zeros(0)


def _rounding(a: Tensor) -> Any:
    """The share of the largest singular value below which PyTorch takes one for zero."""
    return torch.finfo(a.dtype).eps * torch.sym_max(*a.shape[-2:])


def pinv(a: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False) -> Tensor:
    if hermitian:
        values, u = eigh(a)
        vh = u.mT
    else:
        u, values, vh = svd(a)
    largest = values.abs().amax(-1)
    default = largest * _rounding(a)
    if rtol is not None:
        cutoff = largest * rtol if atol is None else torch.maximum(largest * rtol, atol.to(a.dtype))
    else:
        cutoff = default if atol is None else torch.where(atol > 0, atol.to(a.dtype), default)
    inverted = torch.where(values.abs() > cutoff.to(a.dtype).unsqueeze(-1), values.reciprocal(), 0)
    return (vh.mT * inverted.unsqueeze(-2)) @ u.mT


def lstsq(a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    """The solution and the rank. What else PyTorch returns is empty for the drivers that are taken here."""
    if driver not in (None, "gelsy"):
        raise Unsupported(f"lstsq's results with driver={driver!r} vary in shape", "leave the driver at its default")
    vector = is_vector(b, a)
    u, values, vh = svd(a)
    kept = values > values[..., :1] * (_rounding(a) if rcond is None else rcond)
    x = vh.mT @ (torch.where(kept, values.reciprocal(), 0).unsqueeze(-1) * (u.mT @ (b[..., None] if vector else b)))
    results = (x.squeeze(-1) if vector else x, a.new_zeros(0), kept.sum(-1), a.new_zeros(0))
    return torch.return_types.linalg_lstsq(results)  # type: ignore[attr-defined]


def spectral_norm(input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    """The matrix norms of order 2 and -2, whose tracing by PyTorch freezes the batch."""
    axes = range(input.dim()) if dim is None else [dim] if isinstance(dim, int) else dim
    if ord not in (2, -2) or len(axes) != 2:
        return NotImplemented
    axes = sorted(axis % input.dim() for axis in axes)
    values = torch.linalg.svdvals(input.to(options.get("dtype") or input.dtype).movedim(axes, (-2, -1)))
    norm = values[..., 0 if ord == 2 else -1]
    return norm.unsqueeze(axes[0]).unsqueeze(axes[1]) if keepdim else norm


def _matrix_norm(input: Tensor, ord: Any = "fro", dim: Any = (-2, -1), *args: Any, **kwargs: Any) -> Any:
    return spectral_norm(input, ord, dim, *args, **kwargs)


def _polar(a: Tensor) -> tuple[Tensor, Tensor]:
    u, values, vh = svd(a)
    return u @ vh, (vh.mT * values.unsqueeze(-2)) @ vh


def _hermitian_root(a: Tensor) -> Tensor:
    values, v = eigh(a)
    return (v * values.clamp(min=0).sqrt().unsqueeze(-2)) @ v.mT


_NEWER = {"linalg_polar": _polar, "linalg_matrix_sqrth": _hermitian_root}

ORTHOGONAL = Lowering(
    "orthogonal-factors",
    """QR, SVD, eigh, the pseudo-inverse, the spectral norm and least squares.

    QR is Householder's, with LAPACK's signs. SVD and eigh are a fixed number of Jacobi sweeps in a Loop, in float32,
    for matrices whose shorter side is static and at most 256. Singular vectors and eigenvectors are defined only up to
    sign, and the signs here are not LAPACK's: `U @ Vh`, the values and whatever else does not depend on the signs
    match PyTorch. A model that does depend on them fails the export check, unless the signs agree on every probe.
    """,
    calls={
        torch.linalg.lstsq: lstsq,
        torch.linalg.norm: spectral_norm,
        torch.linalg.matrix_norm: _matrix_norm,
        torch.geqrf: lambda input: torch.return_types.geqrf(geqrf(input)),
    },
    decompositions={
        aten.geqrf.default: geqrf,
        aten.ormqr.default: ormqr,
        aten.linalg_householder_product.default: householder_product,
        aten.linalg_qr.default: qr,
        torch_compat.SVD: svd,
        torch_compat.EIGH: eigh,
        aten.linalg_pinv.atol_rtol_tensor: pinv,
        **{getattr(aten, name).default: function for name, function in _NEWER.items() if hasattr(aten, name)},
    },
    translations=operators.TRANSLATIONS,
)
