"""Attention as the fused kernels lay it out: [batch, length, heads, depth]."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None, softcap: float = 0.0
) -> Tensor:
    """`mask` is added to the scores, or is true for the keys to attend to. A query with no key gives zeros.

    Each head of `key` and `value` serves a run of the query's heads.
    """
    # Like the kernels, this sums in 32 bits where the model has cast to 16.
    dtype = torch.promote_types(query.dtype, torch.float32)
    q, k, v = (x.transpose(1, 2).to(dtype) for x in (query, key, value))
    if q.shape[1] % k.shape[1]:
        raise ValueError(f"{q.shape[1]} query heads cannot share {k.shape[1]} key heads")
    if (group := q.shape[1] // k.shape[1]) > 1:
        k, v = (x.unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (k, v))
    if mask is not None and mask.is_floating_point():
        mask = mask.to(dtype)
    if softcap > 0:
        result = _capped_weights(q, k, mask, scale, softcap) @ v
    else:
        result = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scale)
    # Callers `view` the result.
    return result.transpose(1, 2).to(query.dtype).clone(memory_format=torch.contiguous_format)


def _capped_weights(q: Tensor, k: Tensor, mask: Tensor | None, scale: float | None, softcap: float) -> Tensor:
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = torch.tanh(q @ k.transpose(2, 3) * (scale / softcap)) * softcap
    if mask is None:
        return scores.softmax(-1)
    weights = (scores + mask if mask.is_floating_point() else scores.masked_fill(~mask, -math.inf)).softmax(-1)
    return torch.where(weights.isnan(), 0, weights)


def distances(queries: int, keys: int, *, aligned_at_end: bool) -> Tensor:
    """[query, key]: how far each key lies after its query, where the first or the last of both are level."""
    ahead = torch.arange(keys) - torch.arange(queries).unsqueeze(1)
    return ahead - (keys - queries) if aligned_at_end else ahead


def sequence_of_each(tokens: int, bounds: Tensor) -> Tensor:
    """For sequences that are laid end to end. `bounds` are their starts, and then the last one's end.

    Tokens beyond that are padding, and get the next number.
    """
    return (torch.arange(tokens).unsqueeze(1) >= bounds[1:]).sum(1)
