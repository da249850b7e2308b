"""`scaled_dot_product_attention`, in the form that TensorRT fuses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from ...graph.spatial.emitter import Emitter, Term
from .. import torch_compat
from ..lowering import Lowering, Unsupported
from .both_exporters import Operand, cast, constant, for_both, translation
from .custom_operators import custom_operator, translations


def attention(
    g: Emitter,
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Term:
    if dropout_p:
        raise Unsupported("this attention drops weights at random, also in eval mode", "pass `dropout_p=0` there")
    dtype, rank = query.dtype, key.rank or query.rank or 4
    keys, values = (_with_heads_of(g, query, x) if enable_gqa else x for x in (key, value))
    queries, keys = _scaled(g, query, g.Transpose(keys, perm=[*range(rank - 2), rank - 1, rank - 2]), scale)
    scores = g.MatMul(queries, keys)
    hidden = constant(g, -math.inf, dtype)
    if attn_mask and attn_mask.dtype == torch.bool:
        scores = g.Where(attn_mask, scores, hidden)
    elif attn_mask:
        scores = scores + cast(g, attn_mask, dtype)
    if is_causal:
        scores = g.Where(g.column(g.steps(g.length(query, -2))) >= g.steps(g.length(key, -2)), scores, hidden)
    weights = g.Softmax(scores, axis=-1)
    if attn_mask:
        weights = g.Where(g.IsNaN(weights), constant(g, 0, dtype), weights)
    return g.MatMul(weights, values)


def _scaled(g: Emitter, query: Operand, keys: Term, scale: Any) -> tuple[Term, Term]:
    """Each side takes the root of the scale, so that their product does not overflow in 16 bits."""
    if isinstance(scale, Operand):
        return query * cast(g, scale, query.dtype), keys
    if scale is None:
        root = g.Reciprocal(g.Sqrt(g.Sqrt(g.real(g.length(query, -1)))))
        return query * cast(g, root, query.dtype), keys * cast(g, root, query.dtype)
    size = math.sqrt(abs(scale))
    return query * constant(g, math.copysign(size, scale), query.dtype), keys * constant(g, size, query.dtype)


def _with_heads_of(g: Emitter, query: Term, x: Term) -> Term:
    """Repeats each head for its group of query heads."""
    heads = g.length(query, -3)
    grouped = g.Expand(g.Unsqueeze(x, [-3]), [heads // g.length(x, -3), 1, 1])
    return g.Reshape(grouped, g.Concat(g.Shape(x, end=-3), [heads], g.Shape(x, start=-2), axis=0), allowzero=1)


def _like_the_result(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any) -> torch.Tensor:
    return query.new_empty(*query.shape[:-1], value.shape[-1])


@custom_operator(
    "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, "
    "float? scale=None, bool enable_gqa=False) -> Tensor",
    _like_the_result,
)
def _attention_of_any_length(*arguments: Any) -> Any:
    return translation(attention)(*arguments)


def _taking_any_length(stock: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """PyTorch chooses a kernel while it traces, and cannot where a tensor's values decide a length."""

    def attend(*args: Any, **kwargs: Any) -> torch.Tensor:
        shapes = [x.shape for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)]
        chosen = _attention_of_any_length.overload if any(map(torch_compat.depends_on_values, shapes)) else stock
        return chosen(*args, **kwargs)

    return attend


_FOR_BOTH = for_both({"scaled_dot_product_attention": attention})

ATTENTION = Lowering(
    "attention",
    """`scaled_dot_product_attention`, with zeros for a query that has no key left.

    The exporters give NaN or the mean of the values there, as at the start of a left-padded causal sequence. Here a
    boolean mask gives minus infinity, and NaN weights become zero. TensorRT-RTX takes that for part of its fused
    attention, whereas finding such rows from the mask costs a kernel in each layer.
    """,
    patches={"torch.nn.functional:scaled_dot_product_attention": _taking_any_length},
    translations=_FOR_BOTH["translations"] | translations(_attention_of_any_length),
    symbolics=_FOR_BOTH["symbolics"],
)
