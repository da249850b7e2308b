"""Dropout that a model leaves on in eval mode. Each function returns NotImplemented where it is off."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .samplers import Source

_SELU_SATURATION = -1.7580993408473766


def _dropout(
    source: Source,
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    train: bool = True,
    own_axes: Callable[[int], int],
    is_alpha: bool = False,
) -> Any:
    """`own_axes` says, for a rank, how many leading axes get noise of their own. The others share it."""
    if not (training and train and p):
        return NotImplemented
    if source.gives_means and not is_alpha and p < 1:
        return input
    count = own_axes(input.ndim)
    kept = source.chance((*input.shape[:count], *[1] * (input.ndim - count)), 1 - p).to(input.dtype)
    if is_alpha and p < 1:
        result = (input * kept + _SELU_SATURATION * (1 - kept - p)) * ((_SELU_SATURATION**2 * p + 1) * (1 - p)) ** -0.5
    else:
        result = input * kept * (1 / (1 - p) if p < 1 else 0.0)
    return input.copy_(result) if inplace else result


def _attention(
    source: Source,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    if not dropout_p:
        return NotImplemented
    attend = partial(torch.nn.functional.scaled_dot_product_attention, attn_mask=attn_mask, is_causal=is_causal)
    if source.gives_means:
        return attend(query, key, value, **options)
    # Attending to the identity gives the weights, whatever the masks and the scale.
    identity = torch.eye(key.shape[-2], dtype=value.dtype).expand(*value.shape[:-1], -1)
    weights = attend(query, key, identity, **options)
    if options.get("enable_gqa"):
        value = value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
    return DROPOUTS["dropout"](source, weights, dropout_p) @ value


DROPOUTS: dict[str, Callable[..., Any]] = {
    "dropout": partial(_dropout, own_axes=lambda rank: rank),
    "dropout1d": partial(_dropout, own_axes=lambda rank: rank - 1),
    "dropout2d": partial(_dropout, own_axes=lambda rank: 2),
    "dropout3d": partial(_dropout, own_axes=lambda rank: 2 if rank == 5 else 1),
    "feature_dropout": partial(_dropout, own_axes=lambda rank: 2),
    "alpha_dropout": partial(_dropout, own_axes=lambda rank: rank, is_alpha=True),
    "feature_alpha_dropout": partial(_dropout, own_axes=lambda rank: 2, is_alpha=True),
}
DROPOUTS |= {f"{name}_": partial(function, inplace=True) for name, function in DROPOUTS.items()}
DROPOUTS["scaled_dot_product_attention"] = _attention
