"""`flex_attention`, as plain attention on the whole matrix of scores."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..lowering import Lowering
from ..tracing.patching import InPlace

_MODULE = "torch.nn.attention.flex_attention"


@dataclass(frozen=True)
class _Mask:
    """A BlockMask without its table of blocks, which only tells the kernel what it may skip."""

    mask_mod: Callable[..., Tensor]
    shape: tuple[Any, ...]

    def to(self, device: Any) -> _Mask:
        return self


def _create_block_mask(
    mask_mod: Callable[..., Tensor], B: Any, H: Any, Q_LEN: Any, KV_LEN: Any, *placement: Any, **options: Any
) -> _Mask:
    return _Mask(mask_mod, (1 if B is None else B, 1 if H is None else H, Q_LEN, KV_LEN))


@dataclass(frozen=True)
class _Row:
    """`table[b]`, on its way to `table[b][q_idx]`."""

    table: Tensor
    indices: tuple[Any, ...]

    def __getitem__(self, index: Any) -> Any:
        return self.table[(*self.indices, *(index if isinstance(index, tuple) else (index,)))]


class _ScalarIndexing(TorchFunctionMode):
    """A modifier is written for one score, and here gets them all, so `table[b][i]` must mean `table[b, i]`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__getitem__:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if len(indices) < args[0].dim() and all(isinstance(index, (Tensor, int)) for index in indices):
                return _Row(args[0], indices)
        return func(*args, **(kwargs or {}))


def _flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor] | None = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: Any = None,
) -> Any:
    sizes = (*query.shape[:3], key.shape[2])
    places = [torch.arange(size)[(slice(None), *[None] * (3 - axis))] for axis, size in enumerate(sizes)]
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    with _ScalarIndexing():
        mask = block_mask.mask_mod(*places) if block_mask is not None else None
    if mask is not None:
        mask = mask.expand(torch.broadcast_shapes(mask.shape, (1, 1, *sizes[2:])))
    if score_mod is None and not return_lse and return_aux is None:
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)

    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if score_mod is not None:
        with _ScalarIndexing():
            scores = score_mod(scores, *places).to(query.dtype).expand(sizes)
    if mask is not None:
        scores = torch.where(mask, scores, -math.inf)
    weights = scores.softmax(-1)
    # A query with no key left gets zeros.
    output = torch.where(weights.isnan(), 0, weights) @ value
    if return_aux is not None:
        from torch.nn.attention.flex_attention import AuxOutput

        largest = scores.amax(-1) if return_aux.max_scores else None
        return output, AuxOutput(scores.logsumexp(-1) if return_aux.lse else None, largest)
    return (output, scores.logsumexp(-1)) if return_lse else output


FLEX_ATTENTION = Lowering(
    "flex-attention",
    """`flex_attention` and `create_block_mask`, as attention on the whole matrix of scores.

    `score_mod` and `mask_mod` are traced on all positions at once. No block is skipped, so a sparse mask costs what
    full attention does. With a mask alone, the result is the attention that TensorRT fuses.
    """,
    patches={
        f"{_MODULE}:flex_attention": lambda _: InPlace(_flex_attention),
        f"{_MODULE}:create_block_mask": lambda _: InPlace(_create_block_mask),
    },
)
