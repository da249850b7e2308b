"""xFormers' memory-efficient attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..formulas.attention import attention, distances
from ..kernel import Extension, Kernel, refuse


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """Heads lie on no axis, on one, or on two for grouped queries. `op` chooses among kernels with one result."""
    refuse(**{"dropout (p)": p})
    q, k, v = (x.unsqueeze(2) if x.dim() == 3 else x.flatten(2, -2) for x in (query, key, value))
    # The library's own masks can write themselves out too.
    if hasattr(attn_bias, "materialize"):
        shape = (query.shape[0], *query.shape[2:-1], query.shape[1], key.shape[1])
        attn_bias = attn_bias.materialize(shape, dtype=query.dtype, device=query.device)
    if attn_bias is not None:
        refuse(**{"this attn_bias": not (isinstance(attn_bias, Tensor) and attn_bias.is_floating_point())})
        refuse(**{"an attn_bias of another rank than the query": attn_bias.dim() != query.dim()})
        if query.dim() == 5:
            attn_bias = attn_bias.expand(-1, *query.shape[2:4], -1, -1)
        attn_bias = attn_bias.unsqueeze(1) if query.dim() == 3 else attn_bias.flatten(1, -3)
    return attention(q, k, v, attn_bias, scale).view(*query.shape[:-1], -1).to(output_dtype or query.dtype)


class _Mask:
    def allowed(self, queries: int, keys: int) -> Tensor:
        raise NotImplementedError

    def materialize(self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Any = "cpu") -> Tensor:
        bias = torch.where(self.allowed(*shape[-2:]), 0.0, -math.inf).to(device, dtype)
        return bias.expand(*shape)

    def to(self, device: Any) -> _Mask:
        return self


class LowerTriangularMask(_Mask):
    def allowed(self, queries: int, keys: int) -> Tensor:
        return distances(queries, keys, aligned_at_end=False) <= 0


class LowerTriangularFromBottomRightMask(_Mask):
    def allowed(self, queries: int, keys: int) -> Tensor:
        return distances(queries, keys, aligned_at_end=True) <= 0


EXTENSIONS = (
    Extension(
        ("xformers", "xformers.ops", "xformers.ops.fmha", "xformers.ops.fmha.attn_bias"),
        {"memory_efficient_attention": Kernel(memory_efficient_attention, "attention")},
        "xformers",
        {
            "LowerTriangularMask": LowerTriangularMask,
            "LowerTriangularFromBottomRightMask": LowerTriangularFromBottomRightMask,
            "unbind": torch.unbind,
            "__version__": "0.0.28",
        },
    ),
)
