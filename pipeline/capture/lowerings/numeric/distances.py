"""Distances between all pairs of points."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ... import torch_compat
from ...lowering import Lowering
from ...torch_compat import statically_known_true

aten = torch.ops.aten
FEW_COORDINATES = 8
"""Up to here differences are taken outright: that is as cheap as a product, and does not cancel."""
FEW_POINTS = 25
"""PyTorch's own threshold for the same choice."""
_ALWAYS_PRODUCT, _NEVER_PRODUCT = 1, 2


def _norm(differences: Tensor, p: float) -> Tensor:
    if p == 0:
        return (differences != 0).to(differences.dtype).sum(-1)
    if p == 2:
        return (differences * differences).sum(-1).sqrt()
    if p == math.inf:
        return differences.abs().amax(-1)
    return differences.abs().sum(-1) if p == 1 else differences.abs().pow(p).sum(-1).pow(1 / p)


def cdist(a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    few_points = all(statically_known_true(x.shape[-2] <= FEW_POINTS) for x in (a, b))
    small = statically_known_true(a.shape[-1] <= FEW_COORDINATES) or (few_points and compute_mode != _ALWAYS_PRODUCT)
    if p != 2 or compute_mode == _NEVER_PRODUCT or small:
        return _norm(a.unsqueeze(-2) - b.unsqueeze(-3), p)
    squares = (a * a).sum(-1).unsqueeze(-1) + (b * b).sum(-1).unsqueeze(-2)
    return (squares - 2 * (a @ b.mT)).clamp(min=0).sqrt()


def pdist(x: Tensor, p: float = 2) -> Any:
    n = x.shape[0]
    rows, pairs = torch.arange(n), torch.arange(n * (n - 1) // 2)
    starts = rows * (2 * n - 1 - rows) // 2
    # The row of a pair solves a quadratic. Float32 can miss the root by one, which the two comparisons mend.
    guess = (n - 2 - (((n * (n - 1) // 2 - 1 - pairs).float() * 8 + 1).sqrt() - 1).div(2).floor().long()).clamp(min=0)
    first = guess - (pairs < starts[guess]).long() + (pairs >= starts[guess + 1]).long()
    return _norm(x[first] - x[pairs - starts[first] + first + 1], p)


DISTANCES = Lowering(
    "pairwise-distances",
    """cdist and pdist, with any p.

    ONNX has neither. Euclidean distances in more than 8 dimensions become |a|² + |b|² - 2 a·b, as in PyTorch, so that
    nothing larger than the result is made. The rest reduce broadcast differences, which TensorRT fuses.
    """,
    decompositions={
        aten.cdist.default: cdist,
        torch_compat.CDIST: cdist,
        aten.pdist.default: pdist,
        torch_compat.PDIST: pdist,
    },
)
