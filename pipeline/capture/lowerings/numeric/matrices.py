"""Between PyTorch's batches of matrices, of any rank and type, and the float32 stacks that our operators take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def stacked(x: Tensor, batch: Sequence[Any], axes: int = 2) -> Tensor:
    """Broadcast to `batch`, which is then flattened."""
    own = x.shape[x.dim() - axes :]
    flat = x.expand(*batch, *own).reshape(math.prod(batch), *own)
    return flat.float() if flat.is_floating_point() else flat.long()


def unstacked(x: Tensor, batch: Sequence[Any], dtype: torch.dtype) -> Tensor:
    return x.reshape((*batch, *x.shape[1:])).to(dtype)


def common_batch(a: Tensor, b: Tensor) -> Sequence[Any]:
    batch: Sequence[Any] = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return batch


def is_vector(b: Tensor, a: Tensor) -> bool:
    """Whether PyTorch takes the right-hand side of a x = b for vectors."""
    return b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1])


def identity(like: Tensor, rows: Any, columns: Any) -> Tensor:
    return (torch.arange(rows)[:, None] == torch.arange(columns)).to(like.dtype).expand(*like.shape[:-2], -1, -1)


def diagonal(a: Tensor) -> Tensor:
    """Of a matrix that is not wider than it is tall."""
    return torch.where(torch.arange(a.shape[-2])[:, None] == torch.arange(a.shape[-1]), a, 0).sum(-2)


def first_failure(failed: Tensor) -> Tensor:
    """LAPACK's `info`: the place of the first true value, counted from 1, or 0."""
    return torch.where(failed.any(-1), failed.float().argmax(-1) + 1, 0).int()
