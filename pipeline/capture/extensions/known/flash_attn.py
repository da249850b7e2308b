"""FlashAttention 2. Its causal mask and its window line up the last query with the last key."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..formulas.attention import attention, distances, sequence_of_each
from ..kernel import Extension, Kernel, refuse


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor:
    """`deterministic` concerns only the gradient."""
    refuse(dropout_p=dropout_p, return_attn_probs=return_attn_probs)
    ahead = distances(q.shape[1], k.shape[1], aligned_at_end=True)
    return attention(q, k, v, _mask(ahead, None, causal, window_size, alibi_slopes), softmax_scale, softcap)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Tensor:
    """One attention over all the tokens, masked to each sequence. The longest lengths only size the real launch."""
    refuse(dropout_p=dropout_p, return_attn_probs=return_attn_probs, block_table=block_table is not None)
    of_query, of_key = sequence_of_each(q.shape[0], cu_seqlens_q), sequence_of_each(k.shape[0], cu_seqlens_k)
    shifts = (cu_seqlens_k[1:] - cu_seqlens_q[1:])[of_query.clamp(max=cu_seqlens_q.shape[0] - 2)]
    ahead = distances(q.shape[0], k.shape[0], aligned_at_end=False) - shifts.unsqueeze(1)
    refuse(**{"alibi_slopes for each sequence": alibi_slopes is not None and alibi_slopes.dim() > 1})
    mask = _mask(ahead, of_query.unsqueeze(1) == of_key, causal, window_size, alibi_slopes)
    return attention(q[None], k[None], v[None], mask, softmax_scale, softcap)[0]


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    q, k, v = qkv.unbind(2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    k, v = kv.unbind(2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Tensor:
    q, k, v = qkv.unbind(1)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    k, v = kv.unbind(1)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


def _mask(
    ahead: Tensor, allowed: Tensor | None, causal: bool, window: Sequence[int], slopes: Tensor | None
) -> Tensor | None:
    left, right = window[0], 0 if causal else window[1]
    if left >= 0:
        allowed = ahead >= -left if allowed is None else allowed & (ahead >= -left)
    if right >= 0:
        allowed = ahead <= right if allowed is None else allowed & (ahead <= right)
    if slopes is None:
        return allowed
    bias = -slopes[..., None, None] * ahead.abs()
    return bias if allowed is None else torch.where(allowed, bias, -math.inf)


_FUNCTIONS: tuple[Callable[..., Tensor], ...] = (
    flash_attn_func,
    flash_attn_qkvpacked_func,
    flash_attn_kvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_qkvpacked_func,
    flash_attn_varlen_kvpacked_func,
)
_KERNELS = {f.__name__: Kernel(f, "attention", half_arguments=("q", "k", "v", "kv", "qkv")) for f in _FUNCTIONS}
EXTENSIONS = (
    Extension(("flash_attn", "flash_attn.flash_attn_interface"), _KERNELS, "flash_attn", {"__version__": "2.8.4"}),
)
